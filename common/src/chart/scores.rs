//! How scores are laid out, going into the decoder and coming out.

use super::Bracket;
use crate::tree::Span;

/// Scores are held within this distance of 0, so that no sum overflows or turns into NaN.
pub(super) const SCORE_LIMIT: f32 = 1e6;

/// How many spans a sentence has.
pub fn span_count(words: usize) -> usize {
    words * (words + 1) / 2
}

/// The place of `span` among [`spans`].
pub fn span_index(words: usize, span: Span) -> usize {
    span.start * (2 * words - span.start - 1) / 2 + span.end - 1
}

/// The spans of a sentence, ordered by start, then end.
pub fn spans(words: usize) -> impl DoubleEndedIterator<Item = Span> {
    (0..words).flat_map(move |start| (start + 1..words + 1).map(move |end| Span::new(start, end)))
}

/// One sentence's node scores.
#[derive(Debug, Clone, Copy)]
pub struct NodeScores<'a> {
    pub words: usize,
    /// `[spans, chains]`, row-major, without the empty class, whose score is 0.
    pub scores: &'a [f32],
}

/// A summary of one sentence's node scores that is enough to fill its chart.
#[derive(Debug, Clone, Copy)]
pub struct GroupMaxima<'a> {
    pub word_count: usize,
    /// `[spans, groups]`: the best score in each of [`Grammar::chain_groups`](super::Grammar::chain_groups).
    pub maxima: &'a [f32],
}

/// A tree and its score.
#[derive(Debug, Clone, PartialEq)]
pub struct Scored {
    /// Parents before their children, left to right.
    pub brackets: Vec<Bracket>,
    pub score: f32,
}

/// A finite score, in which NaN ranks last.
pub(super) fn bounded(score: f32) -> f32 {
    larger(-SCORE_LIMIT, score).min(SCORE_LIMIT)
}

/// Unlike `f32::max`, this is one vector instruction. It ignores a NaN in `other`.
pub(super) fn larger(best: f32, other: f32) -> f32 {
    if other > best { other } else { best }
}
