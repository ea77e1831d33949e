//! From words to a transformer's subwords.

use std::iter::zip;

use espalier_torch_ext::{AttentionLayout, Field, IndexBuffer, SequenceLayout};

use super::Pretrained;
use crate::encoder::word_cache::WordCache;
use crate::encoder::{EncoderBatch, EncoderCollator, spelling};

pub(crate) struct TransformerBatch {
    pub layout: AttentionLayout,
    /// One for each row of `layout`.
    pub subword_ids: Field,
    pub position_ids: Field,
    /// A single 0.
    pub token_type_id: Field,
    /// For each position, the row of its first subword and the id of its word's shape.
    pub first_subword_rows: Field,
    pub shape_ids: Field,
}

struct Word {
    subword_ids: Vec<usize>,
    shape_id: usize,
}

/// The sentences of a batch, end to end.
#[derive(Default)]
struct Tokenized {
    subword_ids: Vec<usize>,
    subword_counts: Vec<usize>,
    /// For each position, the offset of its first subword in its sentence.
    first_subword_offsets: Vec<usize>,
    shape_ids: Vec<usize>,
}

pub(crate) struct TransformerCollator {
    pretrained: Pretrained,
    /// What opens and what closes a sentence.
    markers: [Word; 2],
    cache: WordCache<Word>,
}

impl TransformerCollator {
    pub fn new(pretrained: Pretrained) -> Self {
        let markers = pretrained
            .subwords
            .markers
            .map(|id| Word { subword_ids: vec![id], shape_id: spelling::shape("") });
        Self { pretrained, markers, cache: WordCache::new() }
    }

    /// If a sentence has more subwords than the encoder has positions, its longest words are truncated.
    fn tokenize(&mut self, sentences: &[&[String]]) -> Tokenized {
        let Pretrained { architecture, subwords } = &self.pretrained;
        let tokenize_word = |word: &str| Word {
            subword_ids: subwords.tokenize_word(word),
            shape_id: spelling::shape(word),
        };
        let words = self.cache.get_all(sentences, tokenize_word);
        let (mut rest, limit, mut tokenized) =
            (&words[..], architecture.places().len(), Tokenized::default());
        for sentence in sentences {
            let words = rest.split_off(..sentence.len()).expect("a value for each word");
            let positions = || {
                [&self.markers[0]]
                    .into_iter()
                    .chain(words.iter().copied())
                    .chain([&self.markers[1]])
            };
            let count_subwords = |max_length: usize| {
                positions().map(|word| word.subword_ids.len().min(max_length)).sum::<usize>()
            };
            let max_length =
                (1..=limit).rev().find(|&length| count_subwords(length) <= limit).unwrap_or(1);
            let start = tokenized.subword_ids.len();
            for word in positions() {
                tokenized.first_subword_offsets.push(tokenized.subword_ids.len() - start);
                tokenized.subword_ids.extend(word.subword_ids.iter().take(max_length));
                tokenized.shape_ids.push(word.shape_id);
            }
            tokenized.subword_counts.push(tokenized.subword_ids.len() - start);
        }
        tokenized
    }
}

impl EncoderCollator for TransformerCollator {
    fn estimate_cost(&self, words: &[String]) -> u64 {
        let sizes = &self.pretrained.architecture;
        let subword_count = 2 + words.iter().map(|word| 1 + word.len() / 8).sum::<usize>();
        (subword_count * sizes.num_hidden_layers * sizes.hidden_size.div_ceil(64)) as u64
    }

    fn collate(
        &mut self,
        sentences: &[&[String]],
        _: &[u64],
        positions: &SequenceLayout,
        buffer: &mut IndexBuffer,
    ) -> EncoderBatch {
        let Tokenized { subword_ids, subword_counts, first_subword_offsets, shape_ids } =
            self.tokenize(sentences);
        let layout = AttentionLayout::collate(
            subword_counts.into_iter().collect(),
            positions.is_padded(),
            buffer,
        );
        let (rows, position_range) = (&layout.rows, self.pretrained.architecture.places());
        let position_ids = rows.lengths().flat_map(|length| {
            (0..length).map(|offset| (position_range.start + offset).min(position_range.end - 1))
        });
        let starts = zip(rows.ranges(), positions.lengths())
            .flat_map(|(rows, length)| std::iter::repeat_n(rows.start, length));
        let first_subword_rows =
            zip(starts, first_subword_offsets).map(|(start, offset)| start + offset);
        EncoderBatch::Transformer(TransformerBatch {
            // Padding reads a row that every batch uses, so that the optimizer clears its gradient.
            subword_ids: buffer.push_rows(rows, subword_ids[0] as i64, subword_ids),
            position_ids: buffer.push_rows(rows, 0, position_ids),
            token_type_id: buffer.push([0]),
            first_subword_rows: buffer.push_rows(positions, 0, first_subword_rows),
            shape_ids: buffer.push_rows(positions, 0, shape_ids),
            layout,
        })
    }

    fn get_embedding_indices(&mut self, sentences: &[&[String]]) -> Vec<usize> {
        self.tokenize(sentences).subword_ids
    }
}
