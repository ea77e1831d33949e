//! What a word's letters say even if it was never seen. Each feature is a hash, so saved models
//! depend on every detail here.

use xxhash_rust::xxh3::xxh3_64_with_seed;

pub(super) const SHAPES: usize = 256;
pub(super) const AFFIXES: usize = 2048;
const AFFIX_LETTERS: usize = 3;

/// One of [`SHAPES`], by the word's runs of capitals, letters, digits and other marks: `Xx`, `0:0`.
pub(super) fn shape(word: &str) -> usize {
    let class = |letter: char| match letter {
        _ if letter.is_uppercase() => 'X',
        _ if letter.is_alphabetic() => 'x',
        _ if letter.is_numeric() => '0',
        other => other,
    };
    let mut runs = String::new();
    for class in word.chars().map(class) {
        if !runs.ends_with(class) {
            runs.push(class);
        }
    }
    bucket(&runs, 0, SHAPES)
}

/// Two of [`AFFIXES`], by the word's first and last letters.
pub(super) fn affixes(word: &str) -> [usize; 2] {
    let starts = || word.char_indices().map(|(at, _)| at);
    let prefix = &word[..starts().nth(AFFIX_LETTERS).unwrap_or(word.len())];
    let suffix = &word[starts().nth_back(AFFIX_LETTERS - 1).unwrap_or(0)..];
    [bucket(prefix, 1, AFFIXES), bucket(suffix, 2, AFFIXES)]
}

fn bucket(text: &str, feature: u64, buckets: usize) -> usize {
    (xxh3_64_with_seed(text.as_bytes(), feature) % buckets as u64) as usize
}
