//! Joins a tree that was read from brackets with its utterance.

use super::RowError;
use crate::limits;
use crate::text::Tokenizer;
use crate::tree::{Span, Tree};

/// A tree that spells the utterance stays as it is; one that holds slot values only becomes a frame over it.
pub(super) fn join(text: &str, tree: Tree) -> Result<(String, Tree), RowError> {
    let text = text.trim();
    if text.is_empty() {
        Ok((tree.words.join(" "), tree))
    } else if spells(&tree, text) {
        Ok((text.to_owned(), tree))
    } else if tree.is_frame() {
        Ok((text.to_owned(), align(tree, Tokenizer::default().words(text), |_| true)?))
    } else {
        Err(first_difference(&tree, text))
    }
}

/// Whether the tree's words are the text, but for white space and case.
pub(super) fn spells(tree: &Tree, text: &str) -> bool {
    let visible = || text.chars().filter(|c| !c.is_whitespace());
    tree.words.iter().flat_map(|word| word.chars()).eq(visible())
        || letters(&tree.words).eq(visible().flat_map(fold))
}

/// Moves each value of a printed frame to where `words` has it. Of several such places it prefers, in this
/// order, one that is `likely`, one that no other value took, and one after the value before.
pub(super) fn align(
    mut frame: Tree,
    words: Vec<String>,
    likely: impl Fn(Span) -> bool,
) -> Result<Tree, RowError> {
    limits::check_words(words.len())?;
    let folded: Vec<String> =
        words.iter().map(|word| word.chars().flat_map(fold).collect()).collect();
    let mut placed: Vec<Span> = Vec::new();
    for leaf in frame.root.leaves() {
        let value: String = letters(&frame.words[leaf.range()]).collect();
        let places = (0..words.len()).filter_map(|start| match_at(&value, &folded, start));
        let is_taken = |place: Span| {
            placed.iter().any(|other| other.start < place.end && place.start < other.end)
        };
        let after = placed.last().map_or(0, |last| last.end);
        let best =
            places.min_by_key(|&place| (!likely(place), is_taken(place), place.start < after));
        placed.push(best.ok_or_else(|| RowError::ValueNotFound(frame.text(leaf)))?);
    }
    move_leaves(&mut frame, words, placed);
    Ok(frame)
}

/// Puts the tree over `words`, with its leaves at `places`.
pub(super) fn move_leaves(tree: &mut Tree, words: Vec<String>, places: Vec<Span>) {
    let mut places = places.into_iter();
    tree.root.for_each_leaf_mut(&mut |leaf| *leaf = places.next().unwrap_or(*leaf));
    tree.words = words;
}

/// The words from `start` on that spell `value`, however it was split.
fn match_at(mut value: &str, words: &[String], start: usize) -> Option<Span> {
    for (end, word) in (start + 1..).zip(&words[start..]) {
        value = value.strip_prefix(word.as_str())?;
        if value.is_empty() {
            return Some(Span::new(start, end));
        }
    }
    None
}

fn first_difference(tree: &Tree, text: &str) -> RowError {
    let words: Vec<String> = text.split_whitespace().map(String::from).collect();
    let agreed = letters(&tree.words).zip(letters(&words)).take_while(|(a, b)| a == b).count();
    let word_there = |words: &[String]| {
        let mut owners =
            words.iter().flat_map(|word| word.chars().flat_map(fold).map(move |_| word));
        owners.nth(agreed).map_or("no more words".to_owned(), |word| format!("{word:?}"))
    };
    RowError::OtherWords { tree: word_there(&tree.words), utterance: word_there(&words) }
}

fn letters(words: &[String]) -> impl Iterator<Item = char> {
    words.iter().flat_map(|word| word.chars()).flat_map(fold)
}

/// Takes away what a spreadsheet corrects as one types: capitals and curly quotes.
fn fold(c: char) -> impl Iterator<Item = char> {
    match c {
        '‘' | '’' => '\'',
        '“' | '”' => '"',
        other => other,
    }
    .to_lowercase()
}
