//! Where, and how precisely, a model computes.

use std::cell::Cell;

use tch::{Device, Kind};

use crate::{cpu, cuda};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Compute {
    pub device: Device,
    pub precision: Precision,
}

/// On a CPU, the type of the factors of matrix products. On a GPU, also of the working weights and
/// the activations. Master weights, gradients, logits and losses are always fp32.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Precision {
    Bf16,
    Fp32,
}

impl Precision {
    pub fn fastest_on(device: Device) -> Self {
        let has_bf16 =
            if let Device::Cuda(index) = device { cuda::has_bf16(index) } else { cpu::has_bf16() };
        if has_bf16 { Self::Bf16 } else { Self::Fp32 }
    }

    /// The precision that `device` computes in when asked for this one: a device without bf16
    /// instructions uses fp32.
    pub fn resolve(self, device: Device) -> Self {
        if self == Self::Bf16 { Self::fastest_on(device) } else { self }
    }

    pub(crate) fn kind(self) -> Kind {
        match self {
            Self::Bf16 => Kind::BFloat16,
            Self::Fp32 => Kind::Float,
        }
    }
}

impl Compute {
    pub fn fastest_on(device: Device) -> Self {
        Self { device, precision: Precision::fastest_on(device) }
    }
}

thread_local!(static FUSION: Cell<bool> = const { Cell::new(true) });

/// Whether operations take their fused form, on ragged batches.
pub(crate) fn fuses_on(device: Device) -> bool {
    device == Device::Cpu && FUSION.get()
}

/// Runs `body` with libtorch's own operations on padded batches, so that a CPU can test what a GPU
/// runs. A network keeps the form that it was built with.
pub fn without_fusion<T>(body: impl FnOnce() -> T) -> T {
    let before = FUSION.replace(false);
    let result = body();
    FUSION.set(before);
    result
}
