//! The sum of several poolings for every span, in time proportional to the number of spans: the
//! spans that share a first row share a running sum.

use std::iter::zip;

use multiversion::multiversion;
use tch::{Kind, Tensor};

use super::lanes::{add, add_scaled, dot};
use super::memory::{Matrix, filled, floats};
use super::threads;
use crate::autograd::register_backward;
use crate::layers::{Edge, Pooling, SpanLayout, Tap, length_bucket};

/// One sequence's part of a pooling and its table.
struct Term<'a> {
    taps: &'static [Tap],
    /// For a mean, each row's weight.
    weights: Option<&'a [f32]>,
    table: Matrix<'a>,
}

/// One sequence's gradients.
struct Slopes<'a> {
    /// `[rows, terms, width]`
    tables: &'a mut [f32],
    /// `[rows, terms]`
    weights: &'a mut [f32],
    /// `[buckets, width]`
    lengths: &'a mut [f32],
}

pub(crate) fn forward(
    spans: &SpanLayout,
    terms: Vec<(Pooling, Tensor)>,
    lengths: &Tensor,
) -> Tensor {
    let (spans, ones) = (spans.clone(), vec![1.0; spans.positions.row_count()]);
    let Matrix { rows: buckets, columns: width, .. } = Matrix::of(lengths);
    let sums = filled(spans.rows.row_count(), width, |out| {
        let (lengths, outs) = (Matrix::of(lengths), spans.rows.split(out, width));
        threads::for_each(zip(split(&terms, &ones, &spans), outs), |(terms, out)| {
            sum(&terms, lengths, out);
        });
    });

    let operands = terms.iter().flat_map(|(pooling, table)| [Some(table), pooling.weights()]);
    let operands: Vec<_> = operands.flatten().chain([lengths]).map(Tensor::shallow_clone).collect();
    register_backward(sums, &operands.iter().collect::<Vec<_>>(), move |gradient| {
        let (positions, count) = (&spans.positions, terms.len());
        let mut weights = vec![0.0; positions.row_count() * count];
        let mut lengths = vec![0.0; positions.sequence_count() * buckets * width];
        let tables = filled(positions.row_count(), count * width, |tables| {
            let parts =
                zip(positions.split(tables, count * width), positions.split(&mut weights, count));
            let slopes = zip(parts, lengths.chunks_mut(buckets * width))
                .map(|((tables, weights), lengths)| Slopes { tables, weights, lengths });
            let gradients = spans.rows.ranges().map(|rows| Matrix::of(&gradient).narrow(rows));
            let sequences = zip(split(&terms, &ones, &spans), zip(gradients, slopes));
            threads::for_each(sequences, |(terms, (gradient, slopes))| {
                differentiate(&terms, gradient, slopes);
            });
        });
        let weights = Tensor::from_slice(&weights).view([-1, count as i64]);
        let lengths = Tensor::from_slice(&lengths).view([-1, buckets as i64, width as i64]);
        let parts = zip(&terms, zip(tables.chunk(count as i64, 1), weights.chunk(count as i64, 1)));
        let parts = parts.flat_map(|((pooling, _), (table, weights))| {
            [Some(table), pooling.weights().map(|_| weights)]
        });
        parts.flatten().chain([lengths.sum_dim_intlist(0, false, Kind::Float)]).collect()
    })
}

/// The terms of each sequence.
fn split<'a>(
    terms: &'a [(Pooling, Tensor)],
    ones: &'a [f32],
    spans: &SpanLayout,
) -> impl Iterator<Item = Vec<Term<'a>>> {
    let whole = terms.iter().map(|(pooling, table)| Term {
        taps: pooling.taps(),
        weights: pooling.taps().is_empty().then(|| pooling.weights().map_or(ones, floats)),
        table: Matrix::of(table),
    });
    let whole: Vec<_> = whole.collect();
    spans.positions.ranges().map(move |rows| {
        let narrow = |term: &Term<'a>| Term {
            taps: term.taps,
            weights: term.weights.map(|weights| &weights[rows.clone()]),
            table: term.table.narrow(rows.clone()),
        };
        whole.iter().map(narrow).collect()
    })
}

/// Where, among `[rows, 2, width]` values, a row's part as a span's first or last row starts.
#[inline(always)]
fn edge_offset(row: usize, edge: Edge, width: usize) -> usize {
    (2 * row + edge as usize) * width
}

#[multiversion(targets = "simd")]
fn sum(terms: &[Term], lengths: Matrix, mut out: &mut [f32]) {
    let (rows, width) = (terms[0].table.rows, lengths.columns);
    let inside = 1..rows - 1;
    let mut edges = vec![0.0; rows * 2 * width];
    for term in terms {
        for (tap, row) in term.taps.iter().flat_map(|tap| inside.clone().map(move |row| (tap, row)))
        {
            let edge = &mut edges[edge_offset(row, tap.edge, width)..][..width];
            add_scaled(edge, tap.sign, term.table.row(tap.row(row)));
        }
    }
    let mut running = vec![0.0; width];
    for first in inside.clone() {
        let block = out.split_off_mut(..(inside.end - first) * width).expect("a row per span");
        for (last, out) in zip(first.., block.chunks_exact_mut(width)) {
            let length = lengths.row(length_bucket(last + 1 - first, inside.len(), lengths.rows));
            let opening = &edges[edge_offset(first, Edge::First, width)..];
            let closing = &edges[edge_offset(last, Edge::Last, width)..];
            let parts = zip(length, zip(opening, closing));
            zip(out, parts).for_each(|(out, (a, (b, c)))| *out = a + b + c);
        }
        for Term { weights, table, .. } in terms {
            let Some(weights) = weights else { continue };
            let mut total = 0.0;
            running.fill(0.0);
            for (last, out) in zip(first.., block.chunks_exact_mut(width)) {
                total += weights[last];
                add_scaled(&mut running, weights[last], table.row(last));
                add_scaled(out, 1.0 / total, &running);
            }
        }
    }
}

#[multiversion(targets = "simd")]
fn differentiate(terms: &[Term], mut gradient: Matrix, slopes: Slopes) {
    let (rows, width, count) = (terms[0].table.rows, gradient.columns, terms.len());
    let (inside, buckets) = (1..rows - 1, slopes.lengths.len() / width);
    let mut edges = vec![0.0; rows * 2 * width];
    let (mut running, mut totals) = (vec![0.0; width], vec![(0.0, 0.0); rows]);
    slopes.tables.fill(0.0);
    for first in inside.clone() {
        let block = gradient;
        gradient = gradient.narrow(inside.end - first..gradient.rows);
        for last in first..inside.end {
            let bucket = length_bucket(last + 1 - first, inside.len(), buckets);
            let slope = block.row(last - first);
            add(&mut slopes.lengths[bucket * width..], slope);
            add(&mut edges[edge_offset(first, Edge::First, width)..], slope);
            add(&mut edges[edge_offset(last, Edge::Last, width)..], slope);
        }
        for (index, Term { weights, table, .. }) in terms.iter().enumerate() {
            let Some(weights) = weights else { continue };
            // A weight pulls a mean towards its own row, and away from the mean as it stands.
            let mut total = 0.0;
            running.fill(0.0);
            for last in first..inside.end {
                total += weights[last];
                add_scaled(&mut running, weights[last], table.row(last));
                totals[last] = (total, dot(block.row(last - first), &running) / total);
            }
            let mut away = 0.0;
            running.fill(0.0);
            for row in (first..inside.end).rev() {
                let (total, along_mean) = totals[row];
                away += along_mean / total;
                add_scaled(&mut running, 1.0 / total, block.row(row - first));
                let at = row * count + index;
                add_scaled(&mut slopes.tables[at * width..], weights[row], &running);
                slopes.weights[at] += dot(&running, table.row(row)) - away;
            }
        }
    }
    for (index, term) in terms.iter().enumerate() {
        for (tap, row) in term.taps.iter().flat_map(|tap| inside.clone().map(move |row| (tap, row)))
        {
            let table = &mut slopes.tables[(tap.row(row) * count + index) * width..][..width];
            add_scaled(table, tap.sign, &edges[edge_offset(row, tap.edge, width)..]);
        }
    }
}
