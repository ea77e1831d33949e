//! Softmax over a row's classes and one more, whose score is 0.

use std::iter::zip;

use multiversion::multiversion;
use tch::Tensor;

use super::memory::{Matrix, filled, floats};
use super::{lanes, threads};
use crate::autograd::register_backward;

/// Rows at a time: few enough to stay in the first-level cache between passes.
const BLOCK: usize = 32;

/// The target of the empty class is the number of columns in `scores`.
pub(crate) fn forward(scores: &Tensor, targets: &[usize], empty_weight: f32) -> Tensor {
    let Matrix { rows, columns, .. } = Matrix::of(scores);
    let mut losses = vec![0.0; rows.div_ceil(BLOCK)];
    let slopes = filled(rows, columns, |out| {
        let inputs = zip(floats(scores).chunks(BLOCK * columns), targets.chunks(BLOCK));
        let outputs = zip(out.chunks_mut(BLOCK * columns), &mut losses);
        threads::for_each(zip(inputs, outputs), |((scores, targets), (slopes, loss))| {
            *loss = loss_and_slopes(scores, targets, empty_weight, slopes);
        });
    });
    let loss = Tensor::from(losses.iter().sum::<f32>());
    register_backward(loss, &[scores], move |gradient| {
        vec![if floats(&gradient) == [1.0] { slopes } else { slopes * gradient }]
    })
}

pub(crate) fn log_normalisers(scores: &Tensor) -> Tensor {
    let Matrix { rows, columns, .. } = Matrix::of(scores);
    filled(rows, 1, |out| {
        let blocks = zip(floats(scores).chunks(BLOCK * columns), out.chunks_mut(BLOCK));
        threads::for_each(blocks, |(scores, out)| {
            let totals = exponentiate(scores, columns, &mut vec![0.0; scores.len()]);
            zip(out, totals).for_each(|(out, (shift, total))| *out = shift + total.ln());
        });
    })
}

#[multiversion(targets = "simd")]
fn loss_and_slopes(
    scores: &[f32],
    targets: &[usize],
    empty_weight: f32,
    slopes: &mut [f32],
) -> f32 {
    let classes = scores.len() / targets.len();
    let totals = exponentiate(scores, classes, slopes);
    let rows = zip(scores.chunks_exact(classes), slopes.chunks_exact_mut(classes));
    let mut loss = 0.0;
    for ((scores, slopes), (&target, (shift, total))) in zip(rows, zip(targets, totals)) {
        let weight = if target < classes { 1.0 } else { empty_weight };
        let factor = weight / total;
        slopes.iter_mut().for_each(|slope| *slope *= factor);
        loss += weight * (shift + total.ln());
        if target < classes {
            slopes[target] -= 1.0;
            loss -= scores[target];
        }
    }
    loss
}

/// Sets `out` to `exp(score − shift)`, and gives each row's shift and total.
#[multiversion(targets = "simd")]
fn exponentiate(scores: &[f32], classes: usize, out: &mut [f32]) -> [(f32, f32); BLOCK] {
    let mut totals = [(0.0, 0.0); BLOCK];
    let rows = zip(scores.chunks_exact(classes), out.chunks_exact_mut(classes));
    for ((scores, out), (shift, _)) in zip(rows, &mut totals) {
        let most = lanes::max(scores).max(0.0);
        zip(out, scores).for_each(|(out, score)| *out = score - most);
        *shift = most;
    }
    out.iter_mut().for_each(|value| *value = lanes::exp(*value));
    for (row, (shift, total)) in zip(out.chunks_exact(classes), &mut totals) {
        *total = lanes::sum(row) + lanes::exp(-*shift);
    }
    totals
}
