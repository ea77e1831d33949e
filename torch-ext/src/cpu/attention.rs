//! Self-attention over short sequences, each by itself and with no padding.

use std::iter::zip;

use multiversion::multiversion;
use tch::Tensor;

use super::dropout::Mask;
use super::memory::{Matrix, filled};
use super::small::Small;
use super::{lanes, threads};
use crate::SequenceLayout;
use crate::autograd::register_backward;

/// The three parts of a row of the input.
const QUERY: usize = 0;
const KEY: usize = 1;
const VALUE: usize = 2;

#[derive(Clone, Copy)]
struct Sequence<'a> {
    /// `[length, 3·heads·size]`
    inputs: Matrix<'a>,
    heads: usize,
    size: usize,
    mask: Mask,
}

pub(crate) fn forward(
    inputs: &Tensor,
    heads: usize,
    masks: Vec<Mask>,
    rows: &SequenceLayout,
) -> Tensor {
    let width = Matrix::of(inputs).columns / 3;
    let pairs: SequenceLayout = rows.ranges().map(|rows| rows.len().pow(2)).collect();
    let mut weights = vec![0.0; pairs.row_count() * heads];
    let outputs = filled(rows.row_count(), width, |out| {
        let outs = zip(pairs.split(&mut weights, heads), rows.split(out, width));
        let tasks = zip(sequences(inputs, heads, &masks, rows), outs);
        threads::for_each(tasks, |(sequence, (weights, out))| attend(sequence, weights, out));
    });

    let (saved, rows) = (inputs.shallow_clone(), rows.clone());
    register_backward(outputs, &[inputs], move |gradient| {
        vec![filled(rows.row_count(), 3 * width, |out| {
            let gradients = rows.ranges().map(|rows| Matrix::of(&gradient).narrow(rows));
            let outs = zip(pairs.split(&mut weights, heads), rows.split(out, 3 * width));
            let tasks = zip(zip(sequences(&saved, heads, &masks, &rows), gradients), outs);
            threads::for_each(tasks, |((sequence, gradient), (weights, out))| {
                differentiate(sequence, weights, gradient, out);
            });
        })]
    })
}

fn sequences<'a>(
    inputs: &'a Tensor,
    heads: usize,
    masks: &[Mask],
    rows: &SequenceLayout,
) -> impl Iterator<Item = Sequence<'a>> {
    let inputs = Matrix::of(inputs);
    let size = inputs.columns / 3 / heads;
    zip(rows.ranges(), masks).map(move |(rows, &mask)| Sequence {
        inputs: inputs.narrow(rows),
        heads,
        size,
        mask,
    })
}

impl<'a> Sequence<'a> {
    #[inline(always)]
    fn offset(self, part: usize, head: usize) -> usize {
        (part * self.heads + head) * self.size
    }

    /// `[length, size]`
    #[inline(always)]
    fn get(self, part: usize, head: usize) -> Matrix<'a> {
        self.inputs.narrow_columns(self.offset(part, head)..self.offset(part, head + 1))
    }

    #[inline(always)]
    fn scale(self) -> f32 {
        (self.size as f32).sqrt().recip()
    }

    /// Applies dropout to `[heads, length, length]` values.
    #[inline(always)]
    fn drop(self, values: &mut [f32]) {
        values.iter_mut().enumerate().for_each(|(at, value)| *value *= self.mask.at(at as u32));
    }
}

/// `weights` is `[heads, length, length]`, kept for the backward pass.
#[multiversion(targets = "simd")]
fn attend(sequence: Sequence, weights: &mut [f32], out: &mut [f32]) {
    let (length, mut small) = (sequence.inputs.rows, Small::default());
    for (head, scores) in weights.chunks_exact_mut(length * length).enumerate() {
        let keys = sequence.get(KEY, head).transpose();
        small.multiply(sequence.get(QUERY, head), keys, scores, length);
    }
    for scores in weights.chunks_exact_mut(length) {
        let most = lanes::max(scores);
        scores.iter_mut().for_each(|score| *score -= most);
    }
    let scale = sequence.scale();
    weights.iter_mut().for_each(|weight| *weight = lanes::exp(scale * *weight));
    for weights in weights.chunks_exact_mut(length) {
        let share = 1.0 / lanes::sum(weights);
        weights.iter_mut().for_each(|weight| *weight *= share);
    }
    let mut kept = weights.to_vec();
    sequence.drop(&mut kept);
    for (head, kept) in kept.chunks_exact(length * length).enumerate() {
        let (out, stride) = (&mut out[head * sequence.size..], sequence.heads * sequence.size);
        small.multiply(Matrix::new(kept, length), sequence.get(VALUE, head), out, stride);
    }
}

#[multiversion(targets = "simd")]
fn differentiate(sequence: Sequence, weights: &[f32], gradient: Matrix, out: &mut [f32]) {
    let (length, stride) = (sequence.inputs.rows, sequence.inputs.columns);
    let (mut kept, mut slopes) = (weights.to_vec(), vec![0.0; weights.len()]);
    let (mut small, square) = (Small::default(), length * length);
    sequence.drop(&mut kept);
    for (head, (kept, slopes)) in zip(kept.chunks(square), slopes.chunks_mut(square)).enumerate() {
        let gradient = gradient.narrow_columns(head * sequence.size..(head + 1) * sequence.size);
        let to_values = &mut out[sequence.offset(VALUE, head)..];
        small.multiply(Matrix::new(kept, length).transpose(), gradient, to_values, stride);
        small.multiply(gradient, sequence.get(VALUE, head).transpose(), slopes, length);
    }
    sequence.drop(&mut slopes);
    let scale = sequence.scale();
    for (slopes, weights) in zip(slopes.chunks_exact_mut(length), weights.chunks_exact(length)) {
        let mean = lanes::dot(weights, slopes);
        zip(slopes, weights).for_each(|(slope, weight)| *slope = scale * weight * (*slope - mean));
    }
    for (head, slopes) in slopes.chunks_exact(square).enumerate() {
        let slopes = Matrix::new(slopes, length);
        for (part, left, right) in [(QUERY, slopes, KEY), (KEY, slopes.transpose(), QUERY)] {
            let out = &mut out[sequence.offset(part, head)..];
            small.multiply(left, sequence.get(right, head), out, stride);
        }
    }
}
