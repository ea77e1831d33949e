//! Splits raw text into words as a corpus does, and remembers where each word stood.

use std::collections::BTreeSet;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use unicode_segmentation::UnicodeSegmentation;

use crate::corpus::Example;

/// The share of a corpus's sentences in which the rule may split a word and still count as that corpus's own.
const TOLERATED_SHARE: f64 = 0.005;

/// Up to this share, words such as `coca-cola` are exceptions to the rule and no sign of another.
const EXCEPTIONAL_SHARE: f64 = 0.1;

/// The most pieces of the rule that are joined again into one word.
const MAX_PIECES: usize = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Token<'a> {
    pub text: &'a str,
    /// Offsets in Unicode characters of the text as typed.
    pub start: usize,
    pub end: usize,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Tokenizer {
    /// Splits at white space alone.
    Whitespace,
    /// TOP's rule: split at Unicode word boundaries, before a final `'s`, and between digits and `am` or `pm`.
    Rule {
        /// Words that stay whole in spite of it, in lower case and with 0 for each digit: `st.`, `0:00`.
        whole: BTreeSet<String>,
    },
}

impl Default for Tokenizer {
    fn default() -> Self {
        Self::Rule { whole: BTreeSet::new() }
    }
}

impl Tokenizer {
    /// The rule if it leaves the corpus's words whole. Otherwise white space, or, for a corpus that mostly
    /// sets its punctuation apart or has it only within a few words, the rule with that corpus's exceptions.
    pub fn for_corpus(examples: &[Example]) -> Self {
        let mut whole = BTreeSet::new();
        let (mut broken_sentences, mut broken_words, mut marks_apart) = (0, 0, 0);
        let mut carries_marks = false;
        for example in examples {
            let broken_before = broken_words;
            for word in example.tree.words.iter().filter(|word| !is_plain(word)) {
                if rule_pieces(word).len() > 1 {
                    broken_words += 1;
                    carries_marks |= word.trim_matches(|c: char| !c.is_alphanumeric()) != word;
                    whole.insert(shape(word));
                } else if !word.starts_with(char::is_alphanumeric) {
                    marks_apart += 1;
                }
            }
            broken_sentences += usize::from(broken_words > broken_before);
        }
        let is_within = |share: f64| broken_sentences as f64 <= share * examples.len() as f64;
        if is_within(TOLERATED_SHARE) {
            Self::default()
        } else if marks_apart > broken_words || (!carries_marks && is_within(EXCEPTIONAL_SHARE)) {
            Self::Rule { whole }
        } else {
            Self::Whitespace
        }
    }

    /// For fine-tuning: the rule keeps the exceptions that it had `before`.
    pub fn keeping_words_of(mut self, before: Self) -> Self {
        if let (Self::Rule { whole }, Self::Rule { whole: earlier }) = (&mut self, before) {
            whole.extend(earlier);
        }
        self
    }

    /// Every character that is not white space lands in exactly one token.
    pub fn tokenize<'a>(&self, text: &'a str) -> Vec<Token<'a>> {
        let mut tokens: Vec<Token> = Vec::new();
        let mut rest = text;
        let mut push = |word: &'a str| {
            let (space, from_word) = rest.split_at(rest.len() - rest.trim_start().len());
            rest = &from_word[word.len()..];
            let start = tokens.last().map_or(0, |last| last.end) + space.chars().count();
            tokens.push(Token { text: word, start, end: start + word.chars().count() });
        };
        for chunk in text.split_whitespace() {
            match self {
                Self::Rule { whole } if !is_plain(chunk) => {
                    rejoin(chunk, rule_pieces(chunk), whole)
                        .into_iter()
                        .for_each(|piece| push(&chunk[piece]));
                }
                _ => push(chunk),
            }
        }
        tokens
    }

    pub fn words(&self, text: &str) -> Vec<String> {
        self.tokenize(text).iter().map(|token| token.text.to_owned()).collect()
    }
}

/// Most words are ASCII letters, in which the rule has nothing to look for.
fn is_plain(word: &str) -> bool {
    word.bytes().all(|byte| byte.is_ascii_alphabetic())
}

/// The byte ranges into which the rule splits text that has no white space.
fn rule_pieces(chunk: &str) -> Vec<Range<usize>> {
    const CLITICS: [&str; 2] = ["'s", "’s"];
    if CLITICS.contains(&chunk) {
        return std::iter::once(0..chunk.len()).collect();
    }
    let mut pieces = Vec::new();
    for (start, word) in chunk.split_word_bound_indices() {
        let owner = CLITICS.iter().find_map(|clitic| word.strip_suffix(clitic));
        let hour = ["am", "pm"].iter().find_map(|half| word.strip_suffix(half));
        let stem = owner.or(hour.filter(|hour| hour.bytes().all(|byte| byte.is_ascii_digit())));
        let cut = start + stem.map_or(0, str::len);
        pieces.extend(
            [start..cut, cut..start + word.len()].into_iter().filter(|piece| !piece.is_empty()),
        );
    }
    pieces
}

/// Joins the longest runs of pieces that make up a word in `whole`.
fn rejoin(chunk: &str, pieces: Vec<Range<usize>>, whole: &BTreeSet<String>) -> Vec<Range<usize>> {
    if whole.is_empty() {
        return pieces;
    }
    let mut joined = Vec::new();
    let mut rest = pieces.as_slice();
    while let Some(first) = rest.first() {
        let is_whole = |&last: &usize| whole.contains(&shape(&chunk[first.start..rest[last].end]));
        let last = (1..rest.len().min(MAX_PIECES)).rfind(is_whole).unwrap_or(0);
        joined.push(first.start..rest[last].end);
        rest = &rest[last + 1..];
    }
    joined
}

fn shape(word: &str) -> String {
    word.to_lowercase().replace(|c: char| c.is_ascii_digit(), "0")
}
