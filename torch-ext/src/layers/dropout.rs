use tch::Tensor;

use crate::cpu::dropout::{self, Mask};
use crate::{DeviceBatch, Scope, SequenceLayout};

/// Dropout, which is active if the batch has dropout seeds.
///
/// In the fused form a sequence's mask depends on its own seed alone, whatever shares its batch. The
/// padded form draws from libtorch's generator, which the caller seeds before each micro-batch.
pub struct Dropout {
    rate: f32,
    /// Distinguishes this layer's masks from those of other layers.
    salt: u64,
    is_padded: bool,
}

impl Dropout {
    pub fn new(scope: &Scope, rate: f32) -> Self {
        Self { rate, salt: scope.fingerprint(), is_padded: scope.is_padded() }
    }

    pub fn forward(&self, inputs: &Tensor, layout: &SequenceLayout, batch: &DeviceBatch) -> Tensor {
        let rate = self.get_rate(batch);
        if rate == 0.0 {
            inputs.shallow_clone()
        } else if self.is_padded {
            inputs.dropout(rate.into(), true)
        } else {
            dropout::forward(inputs, self.create_masks(batch, layout), layout, false)
        }
    }

    /// A ReLU and then dropout, which are one pass when fused. In inference it overwrites `inputs`.
    pub fn forward_after_relu(
        &self,
        inputs: &Tensor,
        layout: &SequenceLayout,
        batch: &DeviceBatch,
    ) -> Tensor {
        if self.get_rate(batch) > 0.0 && !self.is_padded {
            dropout::forward(inputs, self.create_masks(batch, layout), layout, true)
        } else if inputs.requires_grad() {
            self.forward(&inputs.relu(), layout, batch)
        } else {
            self.forward(&inputs.detach().relu_(), layout, batch)
        }
    }

    pub(super) fn get_rate(&self, batch: &DeviceBatch) -> f32 {
        if batch.dropout_seeds.is_empty() { 0.0 } else { self.rate }
    }

    pub(super) fn create_masks(&self, batch: &DeviceBatch, layout: &SequenceLayout) -> Vec<Mask> {
        let derive_key = |seed: &u64| fastrand::Rng::with_seed(seed ^ self.salt).u64(..);
        let keys = (0..layout.sequence_count())
            .map(|index| batch.dropout_seeds.get(index).map_or(0, derive_key));
        keys.map(|key| Mask::new(key, self.get_rate(batch))).collect()
    }
}
