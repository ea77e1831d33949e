//! Softmax classification. Logits and losses are fp32.

use tch::{Kind, Reduction, Tensor};

use crate::cpu::{self, cross_entropy as fused};
use crate::parameters::{ALIGNMENT, NEGATIVE_SLOT, WorkingWeight, ZERO_SLOT, pad_indices};
use crate::{IGNORE_INDEX, Linear, Scope, cuda};

/// The summed loss of `logits`, `[rows, classes]`. Rows whose target is [`IGNORE_INDEX`] add nothing.
pub fn cross_entropy(logits: &Tensor, targets: &Tensor) -> Tensor {
    compute_weighted_loss(logits, targets, None)
}

fn compute_weighted_loss(
    logits: &Tensor,
    targets: &Tensor,
    class_weights: Option<&Tensor>,
) -> Tensor {
    // With `Reduction::Sum`, a single CUDA thread block would add up all rows.
    let log_probabilities = logits.log_softmax(1, Kind::Float);
    log_probabilities.g_nll_loss(targets, class_weights, Reduction::None, IGNORE_INDEX).sum(None)
}

/// A linear layer under a softmax over its classes and an *empty* class, whose logit is fixed at 0.
/// The empty class has the index `class_count`.
pub struct SpanClassifier {
    linear: Linear,
    empty_weight: f32,
    padded: Option<PaddedClassifier>,
}

/// Adds a column for the empty class, then columns of probability 0 up to the alignment.
struct PaddedClassifier {
    weight: WorkingWeight,
    bias: WorkingWeight,
    class_weights: Tensor,
}

impl SpanClassifier {
    /// `linear` has a bias and `class_count` outputs. A row of the empty class counts `empty_weight`
    /// times in the loss.
    pub fn new(scope: &Scope, linear: Linear, class_count: usize, empty_weight: f32) -> Self {
        let padded = scope.is_padded().then(|| {
            let width = (class_count + 1).next_multiple_of(ALIGNMENT);
            let mut class_weights = vec![1.0; width];
            class_weights[class_count] = empty_weight;
            PaddedClassifier {
                weight: scope.register_arrangement(&[&linear.weight], move |weight| {
                    pad_indices(&weight[0], 0, width, ZERO_SLOT)
                }),
                bias: scope.register_arrangement(&[linear.get_bias()], move |bias| {
                    let with_empty = pad_indices(&bias[0], 0, class_count + 1, ZERO_SLOT);
                    pad_indices(&with_empty, 0, width, NEGATIVE_SLOT)
                }),
                class_weights: cuda::upload(&class_weights, scope.device()),
            }
        });
        Self { linear, empty_weight, padded }
    }

    /// `[rows, width]`, of which the first `class_count` columns are the classes'.
    pub fn compute_logits(&self, inputs: &Tensor) -> Tensor {
        match &self.padded {
            Some(padded) => padded.weight.apply_linear(inputs, Some(&padded.bias), Kind::Float),
            None => self.linear.compute_logits(inputs),
        }
    }

    /// The summed loss of [`Self::compute_logits`].
    pub fn compute_loss(&self, logits: &Tensor, targets: &Tensor) -> Tensor {
        match &self.padded {
            Some(padded) => compute_weighted_loss(logits, targets, Some(&padded.class_weights)),
            None => fused::forward(logits, &cpu::get_indices(targets), self.empty_weight),
        }
    }

    /// `[rows, 1]`: what to subtract from `logits` to get log-probabilities. Not differentiable.
    pub fn compute_log_normalizers(&self, logits: &Tensor) -> Tensor {
        match &self.padded {
            Some(_) => logits.detach().logsumexp(1, true),
            None => fused::log_normalisers(logits),
        }
    }
}
