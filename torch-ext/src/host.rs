use std::ops::Deref;

use tch::{Device, Tensor};

use crate::cpu;

/// An fp32 tensor's values as a slice, row by row.
pub struct OnHost(Tensor);

/// Copies nothing on a CPU, and waits for a GPU. The tensor must not change while the result lives.
pub fn on_host(tensor: &Tensor) -> OnHost {
    OnHost(tensor.detach().to_device(Device::Cpu).contiguous())
}

impl Deref for OnHost {
    type Target = [f32];

    fn deref(&self) -> &[f32] {
        cpu::floats(&self.0)
    }
}
