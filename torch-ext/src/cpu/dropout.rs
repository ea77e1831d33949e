//! Dropout whose mask is a hash of a key and a position, so it is neither drawn nor stored.

use std::iter::zip;

use multiversion::multiversion;
use tch::Tensor;

use super::memory::{Matrix, filled, floats};
use super::threads;
use crate::SequenceLayout;
use crate::autograd::register_backward;

/// One sequence's mask.
#[derive(Clone, Copy)]
pub(crate) struct Mask {
    key: u64,
    threshold: u32,
    scale: f32,
}

impl Mask {
    pub(crate) fn new(key: u64, rate: f32) -> Self {
        Self { key, threshold: (rate * u32::MAX as f32) as u32, scale: 1.0 / (1.0 - rate) }
    }

    /// What the sequence's value at `position` is multiplied by.
    #[inline(always)]
    pub(super) fn at(self, position: u32) -> f32 {
        let hash = position.wrapping_mul(0x9E37_79B1).wrapping_add(self.key as u32);
        let hash = (hash ^ hash >> 16 ^ (self.key >> 32) as u32).wrapping_mul(0x85EB_CA6B);
        let hash = (hash ^ hash >> 13).wrapping_mul(0xC2B2_AE35);
        if hash >= self.threshold { self.scale } else { 0.0 }
    }
}

/// Masks `inputs`, after a ReLU if `rectify`.
pub(crate) fn forward(
    inputs: &Tensor,
    masks: Vec<Mask>,
    rows: &SequenceLayout,
    rectify: bool,
) -> Tensor {
    let (saved, rows) = (inputs.contiguous(), rows.clone());
    let apply = move |values: &Tensor| {
        let (width, values, inputs) = (Matrix::of(values).columns, floats(values), floats(&saved));
        filled(rows.row_count(), width, |out| {
            let parts = zip(rows.split(out, width), zip(rows.ranges(), &masks));
            threads::for_each(parts, |(out, (range, &mask))| {
                let start = range.start * width;
                multiply(&values[start..], rectify.then(|| &inputs[start..]), mask, out);
            });
        })
    };
    register_backward(apply(&inputs.contiguous()), &[inputs], move |gradient| {
        vec![apply(&gradient)]
    })
}

/// `out = mask · values`, but 0 where a gate is at most 0.
#[multiversion(targets = "simd")]
fn multiply(values: &[f32], gates: Option<&[f32]>, mask: Mask, out: &mut [f32]) {
    let pairs = zip(out, values).enumerate();
    match gates {
        None => pairs.for_each(|(at, (out, value))| *out = value * mask.at(at as u32)),
        Some(gates) => zip(pairs, gates).for_each(|((at, (out, value)), &gate)| {
            let masked = value * mask.at(at as u32);
            *out = if gate <= 0.0 { 0.0 } else { masked };
        }),
    }
}
