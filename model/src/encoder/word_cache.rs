//! Remembers what an encoder's tokenisation gives for each word.

use foldhash::HashMap;

/// A server sees unboundedly many words, so the cache is emptied when they take this many bytes.
const MAX_CACHE_BYTES: usize = 16 << 20;
/// An estimate of what an entry takes besides its word.
const ENTRY_BYTES: usize = 128;

pub(super) struct WordCache<T> {
    indices: HashMap<String, usize>,
    values: Vec<T>,
    byte_count: usize,
}

impl<T> WordCache<T> {
    pub fn new() -> Self {
        Self { indices: HashMap::default(), values: Vec::new(), byte_count: 0 }
    }

    /// The value of each word of `sentences`, in order. `tokenize` computes those that are missing.
    pub fn get_all(&mut self, sentences: &[&[String]], tokenize: impl Fn(&str) -> T) -> Vec<&T> {
        if self.byte_count > MAX_CACHE_BYTES {
            *self = Self::new();
        }
        let get_index = |word: &String| {
            self.indices.get(word).copied().unwrap_or_else(|| {
                self.byte_count += word.len() + ENTRY_BYTES;
                self.indices.insert(word.clone(), self.values.len());
                self.values.push(tokenize(word));
                self.values.len() - 1
            })
        };
        let indices: Vec<_> = sentences.iter().copied().flatten().map(get_index).collect();
        indices.into_iter().map(|index| &self.values[index]).collect()
    }
}
