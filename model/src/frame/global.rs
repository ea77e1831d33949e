//! The global loss: a sentence's summary must tell which labels its frame has, in any order.

use espalier_common::config::GlobalLoss;
use espalier_common::tree::Node;
use tch::{Kind, Tensor};

use super::labels::Labels;

/// `[frames, labels]`: the weights in the paper's equations 5 and 7, times the frame's node count,
/// since the other losses are sums.
pub(super) fn compute_label_weights(
    form: GlobalLoss,
    labels: &Labels,
    frames: &[Node],
) -> Vec<f32> {
    let compute_weights = |frame: &Node| {
        let mut weights = vec![0.0_f32; labels.names().len()];
        frame.nodes().for_each(|node| weights[labels.of(node)] += 1.0);
        if form == GlobalLoss::Unweighted {
            let node_count: f32 = weights.iter().sum();
            let present: Vec<_> = weights.iter_mut().filter(|count| **count > 0.0).collect();
            let mean_count = node_count / present.len() as f32;
            present.into_iter().for_each(|weight| *weight = mean_count);
        }
        weights
    };
    frames.iter().flat_map(compute_weights).collect()
}

/// `logits` is `[sentences, labels]`, and may end in padding rows that `label_weights` lacks.
pub(super) fn compute_loss(logits: &Tensor, label_weights: &Tensor) -> Tensor {
    let log_probabilities = logits.log_softmax(1, Kind::Float).view(-1);
    -log_probabilities.narrow(0, 0, label_weights.size()[0]).dot(label_weights)
}
