//! Several poolings, side by side, for a few chosen spans.

use std::iter::zip;
use std::ops::Range;

use multiversion::multiversion;
use tch::Tensor;

use super::lanes::{add_scaled, dot};
use super::memory::{Matrix, filled, floats};
use crate::autograd::register_backward;
use crate::layers::{Pooling, Source};

pub(crate) fn forward(sources: &[Source], spans: Vec<Range<usize>>) -> Tensor {
    let width = sources.iter().map(|it| it.poolings.len() * Matrix::of(&it.table).columns).sum();
    let pooled = filled(spans.len(), width, |out| pool(sources, &spans, out, width));

    let operands = sources.iter().flat_map(|Source { table, poolings }| {
        poolings.iter().filter_map(Pooling::weights).chain([table])
    });
    let (sources, saved) = (sources.to_vec(), pooled.detach());
    register_backward(pooled, &operands.collect::<Vec<_>>(), move |gradient| {
        let (mut gradient, mut pooled) = (Matrix::of(&gradient), Matrix::of(&saved));
        let mut results = Vec::new();
        for Source { table, poolings } in &sources {
            let table @ Matrix { rows, columns, .. } = Matrix::of(table);
            let to_table = filled(rows, columns, |out| {
                out.fill(0.0);
                for pooling in poolings {
                    spread(pooling, &spans, gradient.narrow_columns(0..columns), out);
                    if let Some(weights) = pooling.weights().map(floats) {
                        let pull =
                            |out: &mut _| pull(weights, &spans, table, gradient, pooled, out);
                        results.push(filled(rows, 1, pull));
                    }
                    let rest = |matrix: Matrix| columns..matrix.columns;
                    gradient = gradient.narrow_columns(rest(gradient));
                    pooled = pooled.narrow_columns(rest(pooled));
                }
            });
            results.push(to_table);
        }
        results
    })
}

#[multiversion(targets = "simd")]
fn pool(sources: &[Source], spans: &[Range<usize>], out: &mut [f32], width: usize) {
    out.fill(0.0);
    let mut column = 0;
    for Source { table, poolings } in sources {
        let table = Matrix::of(table);
        for pooling in poolings {
            let weights = pooling.weights().map(floats);
            for (span, out) in zip(spans, out.chunks_exact_mut(width)) {
                pooling.for_each_row(weights, span, |row, factor| {
                    add_scaled(&mut out[column..], factor, table.row(row));
                });
            }
            column += table.columns;
        }
    }
}

/// Adds one pooling's `gradient` to the rows of its table's.
#[multiversion(targets = "simd")]
fn spread(pooling: &Pooling, spans: &[Range<usize>], gradient: Matrix, out: &mut [f32]) {
    let weights = pooling.weights().map(floats);
    for (index, span) in spans.iter().enumerate() {
        pooling.for_each_row(weights, span, |row, factor| {
            add_scaled(&mut out[row * gradient.columns..], factor, gradient.row(index));
        });
    }
}

/// The gradient of a mean's weights. Each pulls the mean, which `pooled` starts with, to its own row.
#[multiversion(targets = "simd")]
fn pull(
    weights: &[f32],
    spans: &[Range<usize>],
    table: Matrix,
    gradient: Matrix,
    pooled: Matrix,
    out: &mut [f32],
) {
    out.fill(0.0);
    for (index, span) in spans.iter().enumerate() {
        let slope = &gradient.row(index)[..table.columns];
        let total: f32 = weights[span.clone()].iter().sum();
        let along_mean = dot(slope, &pooled.row(index)[..table.columns]);
        for row in span.clone() {
            out[row] += (dot(slope, table.row(row)) - along_mean) / total;
        }
    }
}
