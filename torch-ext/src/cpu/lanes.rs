//! Arithmetic on rows, in forms that vectorise. Everything here is inlined into its caller, and so
//! compiled for the caller's instruction set.

use std::iter::zip;

const LANES: usize = 16;

/// Within 3 parts in 10⁷. Arguments are held within ±60, which keeps results from being denormal.
#[inline(always)]
pub(super) fn exp(x: f32) -> f32 {
    // Adding this rounds to an integer, which lands in the low bits with the exponent's bias.
    const ROUND: f32 = 12_582_912.0 + 127.0;
    let x = x.clamp(-60.0, 60.0);
    let shifted = x.mul_add(std::f32::consts::LOG2_E, ROUND);
    let power = shifted - ROUND;
    let rest = power.mul_add(2.121_944_4e-4, power.mul_add(-0.693_359_4, x));
    let taylor = [1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0];
    let series = taylor.into_iter().fold(1.0 / 720.0, |sum: f32, term| sum.mul_add(rest, term));
    series * f32::from_bits(shifted.to_bits() << 23)
}

/// The logistic function for a `scale` of 1, and tanh for 2.
#[inline(always)]
pub(super) fn squash(x: f32, scale: f32) -> f32 {
    scale / (1.0 + exp(-scale * x)) - (scale - 1.0)
}

/// `out += factor · values`
#[inline(always)]
pub(super) fn add_scaled(out: &mut [f32], factor: f32, values: &[f32]) {
    zip(out, values).for_each(|(out, value)| *out = factor.mul_add(*value, *out));
}

#[inline(always)]
pub(super) fn add(out: &mut [f32], values: &[f32]) {
    zip(out, values).for_each(|(out, value)| *out += value);
}

#[inline(always)]
pub(super) fn dot(left: &[f32], right: &[f32]) -> f32 {
    reduce(left, right, 0.0, |sum, a, b| a.mul_add(b, sum), |a, b| a + b)
}

#[inline(always)]
pub(super) fn sum(values: &[f32]) -> f32 {
    reduce(values, values, 0.0, |sum, a, _| sum + a, |a, b| a + b)
}

#[inline(always)]
pub(super) fn max(values: &[f32]) -> f32 {
    let larger = |a: f32, b: f32| if a > b { a } else { b };
    reduce(values, values, f32::NEG_INFINITY, |most, a, _| larger(most, a), larger)
}

/// Folds each lane by itself, since the compiler may not reorder a sum of floats.
#[inline(always)]
fn reduce(
    left: &[f32],
    right: &[f32],
    start: f32,
    step: impl Fn(f32, f32, f32) -> f32,
    merge: impl Fn(f32, f32) -> f32,
) -> f32 {
    let ((left, left_rest), (right, right_rest)) =
        (left.as_chunks::<LANES>(), right.as_chunks::<LANES>());
    let mut lanes = [start; LANES];
    for (left, right) in zip(left, right) {
        for lane in 0..LANES {
            lanes[lane] = step(lanes[lane], left[lane], right[lane]);
        }
    }
    for half in [8, 4, 2, 1] {
        for lane in 0..half {
            lanes[lane] = merge(lanes[lane], lanes[lane + half]);
        }
    }
    zip(left_rest, right_rest).fold(lanes[0], |result, (a, b)| step(result, *a, *b))
}
