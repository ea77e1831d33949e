//! From words to rows of the BiLSTM's embedding table.

use espalier_common::config::ModelConfig;
use espalier_torch_ext::{Field, IndexBuffer, LstmLayout, SequenceLayout};
use foldhash::HashMap;

use super::vocabulary::{END, START, UNKNOWN};
use super::{Vocabulary, first_word_row, get_rows_per_token};
use crate::encoder::word_cache::WordCache;
use crate::encoder::{EncoderBatch, EncoderCollator, spelling};

pub(crate) struct BiLstmBatch {
    /// `[tokens, rows per token]`
    pub embedding_indices: Field,
    /// Each position's token, if `embedding_indices` has every distinct token once.
    pub token_indices: Option<Field>,
    pub layout: LstmLayout,
}

/// The rows of the table that add up to one embedding: a word's, then those of its spelling.
type Token = [usize; 4];

pub(crate) struct BiLstmCollator {
    config: ModelConfig,
    vocabulary: Vocabulary,
    /// Each word's token, and how often training saw it.
    cache: WordCache<(Token, u64)>,
}

impl BiLstmCollator {
    pub fn new(config: &ModelConfig, vocabulary: Vocabulary) -> Self {
        Self { config: config.clone(), vocabulary, cache: WordCache::new() }
    }

    /// The token of each position. With `dropout_seeds`, a word that training saw `n` times becomes
    /// unknown with probability `1 / (1 + n)`.
    fn tokenize(&mut self, sentences: &[&[String]], dropout_seeds: &[u64]) -> Vec<Token> {
        let (uses_spelling, unknown_row) = (self.config.encoder.spelling, self.get_unknown_row());
        let create_token = |id, word: &str, lowercase: &str| {
            if !uses_spelling {
                return [id, 0, 0, 0];
            }
            let [prefix, suffix] =
                spelling::affixes(lowercase).map(|affix| spelling::SHAPES + affix);
            [first_word_row(true) + id, spelling::shape(word), prefix, suffix]
        };
        let words = self.cache.get_all(sentences, |word| {
            let lowercase = word.to_lowercase();
            let (id, count) = self.vocabulary.get(&lowercase);
            (create_token(id, word, &lowercase), count)
        });
        let [start, end] = [START, END].map(|id| create_token(id, "", ""));
        let mut tokens = Vec::with_capacity(words.len() + 2 * sentences.len());
        let mut words = words.into_iter();
        for (index, sentence) in sentences.iter().enumerate() {
            let mut rng = dropout_seeds.get(index).copied().map(fastrand::Rng::with_seed);
            tokens.push(start);
            for &(mut token, count) in words.by_ref().take(sentence.len()) {
                if rng.as_mut().is_some_and(|rng| rng.u64(0..=count) == 0) {
                    token[0] = unknown_row;
                }
                tokens.push(token);
            }
            tokens.push(end);
        }
        tokens
    }

    fn get_rows<'a>(&self, tokens: &'a [Token]) -> impl Iterator<Item = usize> + 'a {
        let row_count = get_rows_per_token(self.config.encoder.spelling);
        tokens.iter().flat_map(move |token| &token[..row_count]).copied()
    }

    fn get_unknown_row(&self) -> usize {
        first_word_row(self.config.encoder.spelling) + UNKNOWN
    }
}

impl EncoderCollator for BiLstmCollator {
    fn estimate_cost(&self, words: &[String]) -> u64 {
        let config = &self.config.encoder;
        ((words.len() + 2) * config.layers * (2 * config.hidden).div_ceil(32)) as u64
    }

    fn collate(
        &mut self,
        sentences: &[&[String]],
        dropout_seeds: &[u64],
        positions: &SequenceLayout,
        buffer: &mut IndexBuffer,
    ) -> EncoderBatch {
        let (tokens, config) = (self.tokenize(sentences, dropout_seeds), &self.config.encoder);
        let layout = LstmLayout::collate(positions.clone(), buffer);
        // Unless dropout makes them differ, a ragged batch projects a repeated token only once.
        if positions.is_padded() || (config.embedding_dropout > 0.0 && !dropout_seeds.is_empty()) {
            let (width, padding) =
                (get_rows_per_token(config.spelling), self.get_unknown_row() as i64);
            let embedding_indices =
                buffer.push_wide_rows(positions, width, padding, self.get_rows(&tokens));
            return EncoderBatch::BiLstm(BiLstmBatch {
                embedding_indices,
                token_indices: None,
                layout,
            });
        }
        let (mut indices, mut distinct) = (HashMap::default(), Vec::new());
        let token_indices = buffer.push(tokens.into_iter().map(|token| {
            *indices.entry(token).or_insert_with(|| {
                distinct.push(token);
                distinct.len() - 1
            })
        }));
        let embedding_indices = buffer.push(self.get_rows(&distinct));
        EncoderBatch::BiLstm(BiLstmBatch {
            embedding_indices,
            token_indices: Some(token_indices),
            layout,
        })
    }

    fn get_embedding_indices(&mut self, sentences: &[&[String]]) -> Vec<usize> {
        let tokens = self.tokenize(sentences, &[]);
        self.get_rows(&tokens).chain([self.get_unknown_row()]).collect()
    }
}
