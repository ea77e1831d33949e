//! Span pooling as a batched product with a constant matrix for each line length. Both layers of a
//! [`SpanProjection`] share it, with their outputs side by side.

use std::cell::RefCell;
use std::collections::HashMap;
use std::iter::zip;

use tch::{Device, Kind, Tensor};

use super::layout::enumerate_padded_spans;
use super::{LENGTH_BUCKET_COUNT, SpanLayout, SpanProjection};
use crate::layers::Pooling;
use crate::parameters::{ALIGNMENT, WorkingWeight, ZERO_SLOT};
use crate::{DeviceBatch, Scope, cuda};

/// The poolings of the states, in the order of their weights.
const STATE_POOLINGS: [Pooling; 5] = [
    Pooling::First,
    Pooling::Last,
    Pooling::Mean,
    Pooling::ForwardDifference,
    Pooling::BackwardDifference,
];

pub(super) struct PaddedProjection {
    /// `[poolings · outputs, state_width]`. A pooling of half the state has zeros for the other half.
    state_weight: WorkingWeight,
    /// `[outputs, embedding_width]`
    embedding_weight: Option<WorkingWeight>,
    /// `[outputs, LENGTH_WIDTH]`
    length_weight: WorkingWeight,
    bias: WorkingWeight,
    /// By line length. The eager pass that precedes a capture fills it, and graphs then read it.
    /// Inference keeps only the last, since those of long lines are large.
    constants: RefCell<HashMap<usize, PoolingConstants>>,
}

struct PoolingConstants {
    /// `[spans, positions · poolings]`
    coefficients: Tensor,
    /// `[spans, positions]`: 0 inside the span, otherwise -inf.
    attention_mask: Tensor,
    /// `[LENGTH_BUCKET_COUNT, LENGTH_BUCKET_COUNT]`
    identity: Tensor,
}

impl PaddedProjection {
    pub fn new(scope: &Scope, projection: &SpanProjection) -> Self {
        let SpanProjection { features, source_layers, length_layer, selection_layer, .. } =
            projection;
        let sources = features.describe_sources();
        let pooling_counts: Vec<_> = sources.map(|(.., count)| count as i64).chain([1]).collect();
        let layers = source_layers.iter().chain([length_layer]).chain(selection_layer);
        let weights: Vec<_> = layers.map(|layer| &layer.weight).collect();
        let register = |select: fn(Vec<Tensor>) -> Tensor| {
            let counts = pooling_counts.clone();
            scope.register_arrangement(&weights, move |weights| {
                select(split_by_feature(weights, &counts))
            })
        };
        let biases: Vec<_> = [length_layer]
            .into_iter()
            .chain(selection_layer)
            .map(|layer| layer.get_bias())
            .collect();
        Self {
            state_weight: register(|features| {
                let [first, last, mean, forward, backward, ..] = &features[..] else {
                    unreachable!()
                };
                let forward_columns = Tensor::cat(&[forward, &backward.full_like(ZERO_SLOT)], 1);
                let backward_columns = Tensor::cat(&[&forward.full_like(ZERO_SLOT), backward], 1);
                Tensor::cat(&[first, last, mean, &forward_columns, &backward_columns], 0)
            }),
            embedding_weight: features
                .attention
                .as_ref()
                .map(|_| register(|mut features| features.remove(STATE_POOLINGS.len()))),
            length_weight: register(|mut features| features.remove(features.len() - 1)),
            bias: scope.register_arrangement(&biases, |biases| Tensor::cat(biases, 0)),
            constants: RefCell::default(),
        }
    }

    /// `[spans, outputs]`. `attention` is the logits and the embeddings, and `lengths` has a row for
    /// each length bucket.
    pub fn forward(
        &self,
        states: &Tensor,
        attention: Option<(Tensor, &Tensor)>,
        lengths: &Tensor,
        spans: &SpanLayout,
        batch: &DeviceBatch,
    ) -> Tensor {
        let [line_count, line_length] = spans.positions.padded_shape().expect("a padded layout");
        let (line_count, kind) = (line_count as i64, states.kind());
        let mut constants = self.constants.borrow_mut();
        if !states.requires_grad() {
            constants.retain(|&length, _| length == line_length);
        }
        let PoolingConstants { coefficients, attention_mask, identity } = constants
            .entry(line_length)
            .or_insert_with(|| PoolingConstants::new(line_length, kind, states.device()));

        // With a one-hot product, the backward pass needs no atomic additions to so few rows.
        let lengths = self.length_weight.apply_linear(lengths, Some(&self.bias), kind);
        let buckets = batch.get(spans.length_buckets.expect("a padded layout"));
        let width = lengths.size()[1];
        let mut outputs = identity
            .index_select(0, &buckets)
            .mm(&lengths)
            .internal_unsafe_view([line_count, -1, width]);

        let project = |weight: &WorkingWeight, rows| {
            weight.apply_linear(rows, None, kind).view([line_count, -1, width])
        };
        let _ = outputs.baddbmm_(
            &coefficients.expand([line_count, -1, -1], false),
            &project(&self.state_weight, states),
        );
        if let Some((weight, (logits, embeddings))) = self.embedding_weight.as_ref().zip(attention)
        {
            let probabilities =
                (logits.view([line_count, 1, -1]) + &*attention_mask).softmax(2, None);
            let _ = outputs.baddbmm_(&probabilities, &project(weight, embeddings));
        }
        outputs.view([-1, width])
    }
}

/// Returns `[outputs, feature_width]` for each feature. `weights` are those of the layer on all spans,
/// which stack `pooling_counts` features each, and then that of the selection layer if there is one.
fn split_by_feature(weights: &[Tensor], pooling_counts: &[i64]) -> Vec<Tensor> {
    let features: Vec<_> =
        zip(weights, pooling_counts).flat_map(|(weight, &count)| weight.chunk(count, 0)).collect();
    let Some(selection) = weights.get(pooling_counts.len()) else { return features };
    let widths: Vec<_> = features.iter().map(|feature| feature.size()[1]).collect();
    let pairs = zip(features, selection.split_with_sizes(widths, 1));
    pairs.map(|(all_spans, selected)| Tensor::cat(&[all_spans, selected], 0)).collect()
}

impl PoolingConstants {
    fn new(line_length: usize, kind: Kind, device: Device) -> Self {
        let column_count = line_length * STATE_POOLINGS.len();
        let stride = column_count.next_multiple_of(ALIGNMENT);
        let (mut coefficients, mut mask) = (Vec::new(), Vec::new());
        for words in enumerate_padded_spans(line_length - 2) {
            let (rows, mut row) = (words.start + 1..words.end + 1, vec![0.0; stride]);
            for (index, pooling) in STATE_POOLINGS.iter().enumerate() {
                pooling.for_each_row(None, &rows, |position, coefficient| {
                    row[position * STATE_POOLINGS.len() + index] = coefficient
                });
            }
            coefficients.extend(row);
            mask.extend(
                (0..line_length)
                    .map(|position| if rows.contains(&position) { 0.0 } else { f32::NEG_INFINITY }),
            );
        }
        let upload = |values: &[f32], width: usize| {
            cuda::upload(values, device).to_kind(kind).view([-1, width as i64])
        };
        Self {
            coefficients: upload(&coefficients, stride).narrow(1, 0, column_count as i64),
            attention_mask: upload(&mask, line_length),
            identity: Tensor::eye(LENGTH_BUCKET_COUNT as i64, (kind, device)),
        }
    }
}
