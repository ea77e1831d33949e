//! Ways to sum up a span of rows as one row. Each is linear in the rows, so a linear layer may be
//! applied before pooling instead of after it: once a row instead of once a span.
//!
//! Every sequence has a marker row at each end, which no span covers.

use std::ops::Range;

use tch::Tensor;

pub(crate) enum Pooling {
    First,
    Last,
    /// The last row, less the row before the first.
    ForwardDifference,
    /// The first row, less the row after the last.
    BackwardDifference,
    Mean,
    /// The mean under positive weights, `[rows, 1]`.
    Weighted(Tensor),
}

impl Clone for Pooling {
    fn clone(&self) -> Self {
        match self {
            Self::First => Self::First,
            Self::Last => Self::Last,
            Self::ForwardDifference => Self::ForwardDifference,
            Self::BackwardDifference => Self::BackwardDifference,
            Self::Mean => Self::Mean,
            Self::Weighted(weights) => Self::Weighted(weights.shallow_clone()),
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Edge {
    First,
    Last,
}

/// A row that a pooling reads, relative to the span's first or last.
pub(crate) struct Tap {
    pub edge: Edge,
    offset: isize,
    pub sign: f32,
}

impl Tap {
    pub(crate) fn row(&self, edge: usize) -> usize {
        edge.wrapping_add_signed(self.offset)
    }

    pub(crate) fn row_of(&self, span: &Range<usize>) -> usize {
        self.row([span.start, span.end - 1][self.edge as usize])
    }
}

impl Pooling {
    /// Calls `visit` with each row that the pooling of `span` reads, and with its coefficient.
    #[inline(always)]
    pub(crate) fn for_each_row(
        &self,
        weights: Option<&[f32]>,
        span: &Range<usize>,
        mut visit: impl FnMut(usize, f32),
    ) {
        self.taps().iter().for_each(|tap| visit(tap.row_of(span), tap.sign));
        if self.taps().is_empty() {
            let weight = |row: usize| weights.map_or(1.0, |weights| weights[row]);
            let total: f32 = span.clone().map(weight).sum();
            span.clone().for_each(|row| visit(row, weight(row) / total));
        }
    }

    /// None for a mean, which reads every row.
    pub(crate) fn taps(&self) -> &'static [Tap] {
        const FIRST: Tap = Tap { edge: Edge::First, offset: 0, sign: 1.0 };
        const LAST: Tap = Tap { edge: Edge::Last, offset: 0, sign: 1.0 };
        match self {
            Self::First => &[FIRST],
            Self::Last => &[LAST],
            Self::ForwardDifference => &[LAST, Tap { edge: Edge::First, offset: -1, sign: -1.0 }],
            Self::BackwardDifference => &[FIRST, Tap { edge: Edge::Last, offset: 1, sign: -1.0 }],
            Self::Mean | Self::Weighted(_) => &[],
        }
    }

    pub(crate) fn weights(&self) -> Option<&Tensor> {
        if let Self::Weighted(weights) = self { Some(weights) } else { None }
    }
}

/// A table `[rows, width]`, and the ways in which it is pooled.
pub(crate) struct Source {
    pub table: Tensor,
    pub poolings: Vec<Pooling>,
}

impl Clone for Source {
    fn clone(&self) -> Self {
        Self { table: self.table.shallow_clone(), poolings: self.poolings.clone() }
    }
}

/// Bucket 0 is for a span that is its whole sequence, and the last for all long spans.
pub(crate) fn length_bucket(length: usize, whole: usize, buckets: usize) -> usize {
    if length == whole { 0 } else { length.min(buckets - 1) }
}
