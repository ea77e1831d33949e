//! A linear layer whose weight's gradient goes straight into the flat buffer.

use std::sync::Arc;

use multiversion::multiversion;
use tch::Tensor;

use super::lanes;
use super::memory::{Matrix, add_to_gradient, filled, floats};
use super::product::{Onto, Packed, add_weight_gradient};
use crate::Weight;
use crate::autograd::register_backward;

impl Weight {
    /// The transpose, packed: the right factor of a forward pass.
    pub(super) fn packed(&self) -> Arc<Packed> {
        let transpose = Matrix::of(&self.tensor).transpose();
        let pack = || Arc::new(Packed::new(transpose, self.compute.precision));
        if self.tensor.requires_grad() { pack() } else { self.packed.get_or_init(pack).clone() }
    }
}

pub(crate) fn forward(inputs: &Tensor, weight: &Weight, bias: Option<&Tensor>) -> Tensor {
    let rows = Matrix::of(inputs);
    let outputs = filled(rows.rows, Matrix::of(&weight.tensor).rows, |out| {
        weight.packed().multiply(rows, bias.map(floats).map_or(Onto::Zero, Onto::Bias), out);
    });

    let operands: Vec<_> = [inputs, &weight.tensor].into_iter().chain(bias).collect();
    let precision = weight.compute.precision;
    let (inputs, weight) = (inputs.shallow_clone(), weight.tensor.shallow_clone());
    let bias = bias.map(Tensor::shallow_clone);
    register_backward(outputs, &operands, move |gradient| {
        let (gradient, inputs) = (Matrix::of(&gradient), Matrix::of(&inputs));
        if let Some(bias) = &bias {
            add_to_gradient(bias, |out| add_rows(gradient, out));
        }
        add_to_gradient(&weight, |out| add_weight_gradient(gradient, inputs, precision, out));
        let weight = Packed::new(Matrix::of(&weight), precision);
        vec![filled(inputs.rows, inputs.columns, |out| weight.multiply(gradient, Onto::Zero, out))]
    })
}

#[multiversion(targets = "simd")]
fn add_rows(matrix: Matrix, out: &mut [f32]) {
    for row in 0..matrix.rows {
        lanes::add(out, matrix.row(row));
    }
}
