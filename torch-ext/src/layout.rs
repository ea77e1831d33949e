//! Which rows of a matrix belong to which sequence.

use std::ops::Range;

/// Shorter lines would save little work, and each length needs a graph.
const MIN_LINE_LENGTH: usize = 4;
/// The line length of a packed layout is a multiple of this.
const LINE_LENGTH_STEP: usize = 64;

/// Rounds `count` up to three significant bits: 1 to 8, then 10, 12, 14, 16, 20 and so on. This
/// keeps the set of padded shapes small, and the padding under 25%.
fn round_up_capacity(count: usize) -> usize {
    count.next_multiple_of(1 << count.max(1).ilog2().saturating_sub(2))
}

/// A *ragged* layout has no other rows than its sequences'. A *padded* one is a rectangle: its rows
/// form `line_count` *lines* of `line_length`, which are the first two dimensions of a batched operation,
/// and the rows that no sequence covers are padding.
///
/// A forward pass on a padded layout may depend on [`Self::padded_shape`] only, because a CUDA graph
/// replays it for other sequences.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SequenceLayout {
    ranges: Vec<Range<usize>>,
    padded_shape: Option<[usize; 2]>,
}

impl FromIterator<usize> for SequenceLayout {
    /// Collects sequence lengths into a ragged layout.
    fn from_iter<I: IntoIterator<Item = usize>>(lengths: I) -> Self {
        let mut end = 0;
        let append = |length| {
            end += length;
            end - length..end
        };
        Self { ranges: lengths.into_iter().map(append).collect(), padded_shape: None }
    }
}

impl SequenceLayout {
    /// A layout with one sequence in each line, padded if `is_padded`.
    pub fn new(lengths: impl IntoIterator<Item = usize>, is_padded: bool) -> Self {
        let ragged: Self = lengths.into_iter().collect();
        let shape = [ragged.sequence_count(), ragged.max_length().max(MIN_LINE_LENGTH)]
            .map(round_up_capacity);
        Self::with_shape(ragged.lengths(), is_padded.then_some(shape))
    }

    /// A padded layout with as many consecutive sequences in each line as fit.
    pub fn pack(&self) -> Self {
        let line_length = self.max_length().next_multiple_of(LINE_LENGTH_STEP);
        let mut end = 0_usize;
        let append = |length| {
            if end % line_length + length > line_length {
                end = end.next_multiple_of(line_length);
            }
            end += length;
            end - length..end
        };
        let ranges = self.lengths().map(append).collect();
        let line_count = round_up_capacity(end.div_ceil(line_length));
        Self { ranges, padded_shape: Some([line_count, line_length]) }
    }

    /// The layout of `convert(length)` items for each sequence. `convert` must be monotonic.
    pub fn map_lengths(&self, convert: impl Fn(usize) -> usize) -> Self {
        let shape = self.padded_shape.map(|[line_count, length]| [line_count, convert(length)]);
        Self::with_shape(self.lengths().map(convert), shape)
    }

    fn with_shape(lengths: impl Iterator<Item = usize>, padded_shape: Option<[usize; 2]>) -> Self {
        let Some([_, line_length]) = padded_shape else { return lengths.collect() };
        let starts = (0..).step_by(line_length);
        let ranges = starts.zip(lengths).map(|(start, length)| start..start + length);
        Self { ranges: ranges.collect(), padded_shape }
    }

    /// `[line_count, line_length]`, or `None` for a ragged layout.
    pub fn padded_shape(&self) -> Option<[usize; 2]> {
        self.padded_shape
    }

    pub fn is_padded(&self) -> bool {
        self.padded_shape.is_some()
    }

    pub fn sequence_count(&self) -> usize {
        self.ranges.len()
    }

    /// Includes the padding.
    pub fn row_count(&self) -> usize {
        match self.padded_shape {
            Some([line_count, line_length]) => line_count * line_length,
            None => self.ranges.last().map_or(0, |range| range.end),
        }
    }

    pub fn range(&self, sequence: usize) -> Range<usize> {
        self.ranges[sequence].clone()
    }

    pub fn ranges(&self) -> impl ExactSizeIterator<Item = Range<usize>> + '_ {
        self.ranges.iter().cloned()
    }

    pub fn lengths(&self) -> impl Iterator<Item = usize> + '_ {
        self.ranges.iter().map(Range::len)
    }

    pub fn max_length(&self) -> usize {
        self.lengths().max().unwrap_or(0)
    }

    /// Each sequence's part of a ragged `matrix` with `width` columns.
    pub(crate) fn split<'a>(
        &self,
        mut matrix: &'a mut [f32],
        width: usize,
    ) -> impl Iterator<Item = &'a mut [f32]> {
        assert!(!self.is_padded(), "fused kernels take ragged layouts");
        self.lengths()
            .map(move |length| matrix.split_off_mut(..length * width).expect("a row for each item"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn capacities_keep_three_significant_bits() {
        let capacities = [1, 3, 7, 9, 17, 58, 64, 65].map(round_up_capacity);
        assert_eq!(capacities, [1, 3, 7, 10, 20, 64, 64, 80]);
    }

    #[test]
    fn packed_sequences_are_disjoint_and_stay_within_a_line() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let max_length = rng.usize(1..150);
            let lengths: Vec<_> =
                (0..rng.usize(1..40)).map(|_| rng.usize(1..=max_length)).collect();
            let layout = SequenceLayout::from_iter(lengths.clone()).pack();
            let [_, line_length] = layout.padded_shape().unwrap();
            assert!(layout.lengths().eq(lengths));
            assert!(layout.ranges.is_sorted_by(|left, right| left.end <= right.start));
            for range in layout.ranges() {
                assert_eq!(range.start / line_length, (range.end - 1) / line_length);
                assert!(range.end <= layout.row_count());
            }
        }
    }
}
