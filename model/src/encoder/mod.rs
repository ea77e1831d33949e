//! From words to one state a word. Every kind of model uses the same encoders.

mod bilstm;
mod spelling;
mod transformer;
mod word_cache;

use espalier_common::config::{EncoderConfig, ModelConfig};
use espalier_common::corpus::Example;
use espalier_torch_ext::{DeviceBatch, Field, IndexBuffer, Scope, SequenceLayout};
use serde::{Deserialize, Serialize};
use tch::Tensor;

use self::bilstm::{BiLstmBatch, BiLstmCollator, BiLstmEncoder, Vocabulary};
use self::transformer::{Pretrained, Transformer, TransformerBatch, TransformerCollator};
use crate::ModelError;
use crate::weights::Weights;

pub(crate) trait Encoder: Send {
    fn widths(&self) -> Widths;

    fn forward<'a>(
        &self,
        inputs: &EncoderBatch,
        positions: &'a SequenceLayout,
        batch: &DeviceBatch,
    ) -> EncoderOutput<'a>;
}

/// The host half of an [`Encoder`].
pub(crate) trait EncoderCollator: Send {
    /// In the units of [`Work::cost`](crate::Work).
    fn estimate_cost(&self, words: &[String]) -> u64;

    /// `dropout_seeds` has one seed for each sentence in training with dropout, and is otherwise empty.
    fn collate(
        &mut self,
        sentences: &[&[String]],
        dropout_seeds: &[u64],
        positions: &SequenceLayout,
        buffer: &mut IndexBuffer,
    ) -> EncoderBatch;

    /// The rows of the sparse table that a batch of `sentences` can read, with any seeds and padding.
    fn get_embedding_indices(&mut self, sentences: &[&[String]]) -> Vec<usize>;
}

pub(crate) enum EncoderBatch {
    BiLstm(BiLstmBatch),
    Transformer(TransformerBatch),
}

#[derive(Clone, Copy)]
pub(crate) struct Widths {
    pub state: usize,
    pub embedding: Option<usize>,
}

pub(crate) struct EncoderOutput<'a> {
    /// From [`lay_out_positions`].
    pub positions: &'a SequenceLayout,
    /// `[positions, state]`
    pub hidden_states: Tensor,
    /// `[positions, embedding]`: each word out of context, from an encoder that has such a thing.
    pub embeddings: Option<Tensor>,
}

impl Widths {
    pub fn summary(self) -> usize {
        2 * self.state
    }
}

impl EncoderOutput<'_> {
    /// `[sentences, summary]`: the states at both ends, such as those of BERT's `[CLS]` and `[SEP]`.
    /// `sentence_ends` is from [`collate_sentence_ends`].
    pub fn pool_sentences(&self, sentence_ends: &Tensor) -> Tensor {
        self.hidden_states.index_select(0, sentence_ends).view([sentence_ends.size()[0] / 2, -1])
    }

    /// Like [`Self::pool_sentences`], for a pass that has not collated the ends.
    pub fn pool_sentences_for_inference(&self) -> Tensor {
        let mut buffer = IndexBuffer::default();
        collate_sentence_ends(self.positions, &mut buffer);
        self.pool_sentences(&buffer.upload(self.hidden_states.device()))
    }
}

/// All that an encoder can read.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Inputs {
    Words(Vocabulary),
    Subwords(Pretrained),
}

impl Inputs {
    /// Fetches what `config` names, and gives it with the weights that it starts from.
    pub fn new(
        config: &EncoderConfig,
        examples: &[Example],
    ) -> Result<(Self, Option<Weights>), ModelError> {
        if let Some(name) = &config.pretrained {
            let (pretrained, weights) = Pretrained::fetch(name)?;
            return Ok((Self::Subwords(pretrained), Some(weights)));
        }
        let (vocabulary, weights) = Vocabulary::new(config, examples)?;
        Ok((Self::Words(vocabulary), weights))
    }

    /// Appends the words that are new in `examples`.
    pub fn extend(&mut self, examples: &[Example], config: &EncoderConfig) {
        if let Self::Words(vocabulary) = self {
            vocabulary.extend(examples, config.min_count);
        }
    }

    pub fn create_collator(&self, config: &ModelConfig) -> Box<dyn EncoderCollator> {
        match self {
            Self::Words(words) => Box::new(BiLstmCollator::new(config, words.clone())),
            Self::Subwords(pretrained) => Box::new(TransformerCollator::new(pretrained.clone())),
        }
    }

    pub fn encoder(&self, scope: &Scope, config: &ModelConfig) -> Box<dyn Encoder> {
        match self {
            Self::Words(words) => Box::new(BiLstmEncoder::new(scope, config, words.len())),
            Self::Subwords(pretrained) => Box::new(Transformer::new(scope, pretrained)),
        }
    }
}

/// A sentence has a position for each word, and one more at each end.
pub(crate) fn lay_out_positions(sentences: &[&[String]], is_padded: bool) -> SequenceLayout {
    SequenceLayout::new(sentences.iter().map(|words| words.len()), is_padded)
        .map_lengths(|count| count + 2)
}

pub(crate) fn collate_sentence_ends(positions: &SequenceLayout, buffer: &mut IndexBuffer) -> Field {
    let ends = positions.ranges().flat_map(|rows| [rows.start, rows.end - 1]);
    buffer.push_wide_rows(&positions.map_lengths(|_| 1), 2, 0, ends)
}
