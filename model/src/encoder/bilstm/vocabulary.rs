//! The lower-cased words that have embeddings of their own.

use std::collections::{BTreeMap, HashMap};

use espalier_common::config::EncoderConfig;
use espalier_common::corpus::Example;
use serde::{Deserialize, Serialize};

use super::vectors;
use crate::ModelError;
use crate::weights::Weights;

pub(super) const UNKNOWN: usize = 0;
pub(super) const START: usize = 1;
pub(super) const END: usize = 2;
const MARKERS: usize = 3;

/// Saved as each word with its count, in the order of their ids.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(from = "Vec<(String, u64)>", into = "Vec<(String, u64)>")]
pub(crate) struct Vocabulary(HashMap<String, (usize, u64)>);

impl Vocabulary {
    /// The words of the vectors that `config` names, with those vectors. Without any, it is empty.
    pub fn new(
        config: &EncoderConfig,
        examples: &[Example],
    ) -> Result<(Self, Option<Weights>), ModelError> {
        let mut vocabulary = Self::default();
        let read = |path| vectors::read(path, config, &count(examples), &mut vocabulary);
        let weights = config.vectors.as_deref().map(read).transpose()?;
        Ok((vocabulary, weights))
    }

    /// Counts the words of `examples`, and appends the new ones that occur often enough.
    pub fn extend(&mut self, examples: &[Example], min_count: u64) {
        for (word, count) in count(examples) {
            if count >= min_count || self.0.contains_key(&word) {
                self.add(word, count);
            }
        }
    }

    pub(super) fn add(&mut self, word: String, count: u64) {
        let next = self.len();
        self.0.entry(word).or_insert((next, 0)).1 += count;
    }

    /// A lower-cased word's id, and how often training saw it.
    pub(super) fn get(&self, word: &str) -> (usize, u64) {
        self.0.get(word).copied().unwrap_or((UNKNOWN, 0))
    }

    /// The number of ids.
    pub fn len(&self) -> usize {
        MARKERS + self.0.len()
    }
}

fn count(examples: &[Example]) -> BTreeMap<String, u64> {
    let mut counts = HashMap::new();
    for word in examples.iter().flat_map(|example| &example.tree.words) {
        *counts.entry(word.to_lowercase()).or_default() += 1;
    }
    counts.into_iter().collect()
}

impl From<Vec<(String, u64)>> for Vocabulary {
    fn from(words: Vec<(String, u64)>) -> Self {
        let mut vocabulary = Self(HashMap::with_capacity(words.len()));
        words.into_iter().for_each(|(word, count)| vocabulary.add(word, count));
        vocabulary
    }
}

impl From<Vocabulary> for Vec<(String, u64)> {
    fn from(vocabulary: Vocabulary) -> Self {
        let mut words: Vec<_> = vocabulary.0.into_iter().collect();
        words.sort_unstable_by_key(|&(_, (id, _))| id);
        words.into_iter().map(|(word, (_, count))| (word, count)).collect()
    }
}
