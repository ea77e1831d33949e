use std::cell::OnceCell;
use std::sync::Arc;

use tch::Tensor;

use super::WorkingWeight;
use crate::Compute;
use crate::cpu::Packed;

/// A layer's handle to one parameter.
///
/// Fused layers read the fp32 master weight. Padded layers read a *working weight*: a copy in the
/// compute precision, whose gradient is added to the master weight's.
pub struct Weight {
    pub(super) id: usize,
    /// The master weight.
    pub(crate) tensor: Tensor,
    pub(crate) compute: Compute,
    /// A frozen matrix in the layout of the fused product.
    pub(crate) packed: OnceCell<Arc<Packed>>,
    pub(crate) working: Option<WorkingWeight>,
}

impl Weight {
    /// The weight as a differentiable operand of libtorch's operations.
    pub(crate) fn read(&self) -> Tensor {
        self.working.as_ref().map_or_else(|| self.tensor.shallow_clone(), WorkingWeight::read)
    }
}

impl Clone for Weight {
    /// Shares the values and the gradient.
    fn clone(&self) -> Self {
        let (packed, working) = (self.packed.clone(), self.working.clone());
        Self { tensor: self.tensor.shallow_clone(), packed, working, ..*self }
    }
}
