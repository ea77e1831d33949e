//! The order of a batch's spans.

use std::ops::Range;

use super::LENGTH_BUCKET_COUNT;
use crate::layers::length_bucket;
use crate::{Field, IndexBuffer, SequenceLayout};

/// One row for every span of every sequence. A sequence has a marker position at each end, which no
/// span covers.
///
/// Ragged spans are ordered by start and then end. Padded ones are ordered by end and then start, so
/// that a row means the same span in a sequence of any length.
#[derive(Clone)]
pub struct SpanLayout {
    pub positions: SequenceLayout,
    pub rows: SequenceLayout,
    /// When padded, the length bucket of each row.
    pub(super) length_buckets: Option<Field>,
}

/// The word ranges of a padded line, in the order of its rows.
pub(super) fn enumerate_padded_spans(word_count: usize) -> impl Iterator<Item = Range<usize>> {
    (1..word_count + 1).flat_map(|end| (0..end).map(move |start| start..end))
}

impl SpanLayout {
    pub fn collate(positions: &SequenceLayout, buffer: &mut IndexBuffer) -> Self {
        let rows = positions.map_lengths(|length| (length - 2) * (length - 1) / 2);
        let mut layout = Self { positions: positions.clone(), rows, length_buckets: None };
        if positions.is_padded() {
            let buckets = (0..positions.sequence_count()).flat_map(|sequence| {
                let word_count = layout.get_word_count(sequence);
                enumerate_padded_spans(word_count)
                    .map(move |words| length_bucket(words.len(), word_count, LENGTH_BUCKET_COUNT))
            });
            layout.length_buckets = Some(buffer.push_rows(&layout.rows, 0, buckets));
        }
        layout
    }

    pub fn get_word_count(&self, sequence: usize) -> usize {
        self.positions.range(sequence).len() - 2
    }

    pub fn get_row(&self, sequence: usize, words: Range<usize>) -> usize {
        let Range { start, end } = words;
        let offset = match self.rows.is_padded() {
            true => end * (end - 1) / 2 + start,
            false => start * (2 * self.get_word_count(sequence) - start - 1) / 2 + end - 1,
        };
        self.rows.range(sequence).start + offset
    }

    /// The field that selects `spans`, each a sequence and a range of its words. When padded, it
    /// selects at least `capacity`.
    pub fn collate_selection(
        &self,
        spans: impl Iterator<Item = (usize, Range<usize>)>,
        capacity: usize,
        buffer: &mut IndexBuffer,
    ) -> Field {
        if self.rows.is_padded() {
            return buffer.push_padded(
                spans.map(|(sequence, words)| self.get_row(sequence, words)),
                capacity,
                0,
            );
        }
        buffer.push(spans.flat_map(|(sequence, words)| {
            let first_word = self.positions.range(sequence).start + 1;
            let bucket =
                length_bucket(words.len(), self.get_word_count(sequence), LENGTH_BUCKET_COUNT);
            [first_word + words.start, first_word + words.end, bucket]
        }))
    }
}
