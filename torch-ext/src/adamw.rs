//! AdamW and the gradient norm. Neither reads a value back from a GPU.
#![allow(unsafe_code)]

use tch::Tensor;
use torch_sys::C_tensor;

use crate::compute::fuses_on;
use crate::cpu;
use crate::shim::Status;

unsafe extern "C" {
    fn espalier_adamw(options: &AdamW, operands: &[*const C_tensor; 8]) -> Status;
}

/// The hyperparameters that are constant during a run.
#[derive(Debug, Clone, Copy, PartialEq)]
#[repr(C)]
pub struct AdamW {
    pub beta1: f64,
    pub beta2: f64,
    pub weight_decay: f64,
    pub epsilon: f64,
}

/// Parameters and their moment estimates: contiguous fp32 tensors of one shape.
pub struct AdamWState {
    pub values: Tensor,
    pub exp_avg: Tensor,
    pub exp_avg_sq: Tensor,
}

/// The values that change with each step. They are fp32 scalars on the device, because a CUDA graph
/// would record host scalars as constants.
pub struct StepScalars {
    pub learning_rate: Tensor,
    /// Counts from 1.
    pub step: Tensor,
    /// The divisor of the gradients.
    pub grad_scale: Tensor,
    /// 1 to skip the update, otherwise 0.
    pub found_inf: Tensor,
}

impl AdamW {
    /// Updates all of `state`, and sets `gradients` to zero.
    pub fn step(&self, state: &AdamWState, gradients: &Tensor, scalars: &StepScalars) {
        if fuses_on(gradients.device()) {
            return cpu::adamw::step(self, state, gradients, scalars);
        }
        self.run_libtorch_kernel(state, gradients, scalars);
        let _ = gradients.shallow_clone().zero_();
    }

    /// Updates `rows` of `table` with `gradients`, `[rows, width]`. A padded batch may repeat a row
    /// with the same gradient: libtorch's form updates it once.
    pub fn step_rows(
        &self,
        table: &AdamWState,
        rows: &Tensor,
        gradients: &Tensor,
        scalars: &StepScalars,
    ) {
        if fuses_on(gradients.device()) {
            return cpu::adamw::step_rows(self, table, rows, gradients, scalars);
        }
        let selected = table.map(|tensor| tensor.index_select(0, rows));
        self.run_libtorch_kernel(&selected, gradients, scalars);
        for (tensor, updated) in table.as_array().into_iter().zip(selected.as_array()) {
            let _ = tensor.shallow_clone().index_copy_(0, rows, updated);
        }
    }

    fn run_libtorch_kernel(&self, state: &AdamWState, gradients: &Tensor, scalars: &StepScalars) {
        let AdamWState { values, exp_avg, exp_avg_sq } = state;
        let StepScalars { learning_rate, step, grad_scale, found_inf } = scalars;
        let operands =
            [values, gradients, exp_avg, exp_avg_sq, learning_rate, step, grad_scale, found_inf];
        // SAFETY: the shim takes the tensors in this order, and they outlive the call.
        unsafe { espalier_adamw(self, &operands.map(Tensor::as_ptr)) }.check();
    }
}

impl AdamWState {
    pub fn as_array(&self) -> [&Tensor; 3] {
        [&self.values, &self.exp_avg, &self.exp_avg_sq]
    }

    pub fn map(&self, transform: impl Fn(&Tensor) -> Tensor) -> Self {
        let [values, exp_avg, exp_avg_sq] = self.as_array().map(transform);
        Self { values, exp_avg, exp_avg_sq }
    }
}

/// The sum of the squares in a contiguous tensor, as a scalar on its device.
pub fn squared_norm(tensor: &Tensor) -> Tensor {
    if fuses_on(tensor.device()) {
        return Tensor::from(cpu::adamw::squared_norm(tensor));
    }
    let flat = tensor.view(-1);
    flat.dot(&flat)
}

#[cfg(test)]
mod tests {
    use tch::{Device, Kind};

    use super::*;
    use crate::without_fusion;

    const ADAMW: AdamW = AdamW { beta1: 0.9, beta2: 0.98, weight_decay: 0.1, epsilon: 1e-8 };
    const SHAPE: [i64; 2] = [300, 301];

    fn wave(frequency: f64) -> Tensor {
        (Tensor::arange(SHAPE[0] * SHAPE[1], (Kind::Float, Device::Cpu)) * frequency)
            .sin()
            .view(SHAPE)
    }

    /// The second of four steps is skipped.
    fn after_steps(take: impl Fn(&AdamWState, &Tensor, &StepScalars)) -> Tensor {
        let zeros = || wave(0.0);
        let state = AdamWState { values: wave(0.3), exp_avg: zeros(), exp_avg_sq: zeros() };
        for step in 1..=4_u8 {
            let [step, divisor, skip] = [step, 3, u8::from(step == 2)].map(f32::from);
            let gradients = wave(f64::from(step)) / f64::from(1.0 - skip);
            let [learning_rate, step, grad_scale, found_inf] =
                [0.01, step, divisor, skip].map(Tensor::from);
            take(&state, &gradients, &StepScalars { learning_rate, step, grad_scale, found_inf });
        }
        Tensor::stack(&state.as_array(), 0)
    }

    #[test]
    fn a_step_equals_libtorchs_and_uses_up_the_gradients() {
        let run = || {
            after_steps(|state, gradients, scalars| {
                ADAMW.step(state, gradients, scalars);
                assert!(gradients.equal(&gradients.zeros_like()));
            })
        };
        assert!(run().allclose(&without_fusion(run), 1e-5, 1e-6, false));
    }

    #[test]
    fn only_the_chosen_rows_move() {
        let rows = Tensor::from_slice(&[7_i64, 0, 299]);
        let moved = after_steps(|state, gradients, scalars| ADAMW.step(state, gradients, scalars));
        let expected =
            after_steps(|_, _, _| {}).index_copy(1, &rows, &moved.index_select(1, &rows));
        let run = || {
            after_steps(|table, gradients, scalars| {
                ADAMW.step_rows(table, &rows, &gradients.index_select(0, &rows), scalars);
            })
        };
        assert!(run().equal(&expected));
        assert!(without_fusion(run).allclose(&expected, 1e-5, 1e-6, false));
    }

    #[test]
    fn the_norm_equals_libtorchs() {
        let run = || squared_norm(&wave(0.7));
        assert!(run().allclose(&without_fusion(run), 1e-5, 0.0, false));
    }
}
