//! Word embeddings under a stack of bidirectional LSTMs.

mod collator;
mod vectors;
mod vocabulary;

use espalier_common::config::ModelConfig;
use espalier_torch_ext::{BiLstm, DeviceBatch, Dropout, Embedding, Init, Scope, SequenceLayout};

pub(crate) use self::collator::{BiLstmBatch, BiLstmCollator};
pub(crate) use self::vocabulary::Vocabulary;
use super::{Encoder, EncoderBatch, EncoderOutput, Widths, spelling};

/// The name of the one table, which holds the rows for spelling, if any, and then the words'.
const TABLE: &str = "words";
const SPELLING_ROWS: usize = spelling::SHAPES + spelling::AFFIXES;
/// Embeddings start uniform within this bound.
const SPREAD: f32 = 0.3;

pub(crate) struct BiLstmEncoder {
    embeddings: Embedding,
    rows_per_token: usize,
    input_dropout: Dropout,
    layers: Vec<(BiLstm, Dropout)>,
    widths: Widths,
}

impl BiLstmEncoder {
    pub fn new(scope: &Scope, model: &ModelConfig, vocabulary_size: usize) -> Self {
        let (config, state) = (&model.encoder, 2 * model.encoder.hidden);
        let row_count = first_word_row(config.spelling) + vocabulary_size;
        let layer = |index| {
            let scope = scope.child(format!("layer{index}"));
            let inputs = if index == 0 { config.embedding } else { state };
            (BiLstm::new(&scope, inputs, config.hidden), Dropout::new(&scope, model.dropout))
        };
        Self {
            embeddings: Embedding::sparse(
                &scope.child(TABLE),
                row_count,
                config.embedding,
                Init::Uniform(SPREAD),
            ),
            rows_per_token: get_rows_per_token(config.spelling),
            input_dropout: Dropout::new(scope, config.embedding_dropout),
            layers: (0..config.layers).map(layer).collect(),
            widths: Widths { state, embedding: Some(config.embedding) },
        }
    }
}

impl Encoder for BiLstmEncoder {
    fn widths(&self) -> Widths {
        self.widths
    }

    fn forward<'a>(
        &self,
        inputs: &EncoderBatch,
        positions: &'a SequenceLayout,
        batch: &DeviceBatch,
    ) -> EncoderOutput<'a> {
        let EncoderBatch::BiLstm(inputs) = inputs else {
            unreachable!("a batch for another encoder")
        };
        let mut tokens = self.embeddings.forward(&batch.get(inputs.embedding_indices));
        if self.rows_per_token > 1 {
            tokens = tokens
                .unflatten(0, [-1, self.rows_per_token as i64])
                .sum_dim_intlist(1, false, None);
        }
        let mut token_indices = inputs.token_indices.map(|field| batch.get(field));
        let (embeddings, mut states) = match &token_indices {
            Some(indices) => (tokens.index_select(0, indices), tokens),
            None => {
                let embeddings = self.input_dropout.forward(&tokens, positions, batch);
                (embeddings.shallow_clone(), embeddings)
            }
        };
        for (layer, dropout) in &self.layers {
            let outputs =
                layer.forward(&states, token_indices.take().as_ref(), &inputs.layout, batch);
            states = dropout.forward(&outputs, positions, batch);
        }
        EncoderOutput { positions, hidden_states: states, embeddings: Some(embeddings) }
    }
}

/// A word's row, and with spelling those of its shape, prefix and suffix.
fn get_rows_per_token(spelling: bool) -> usize {
    if spelling { 4 } else { 1 }
}

fn first_word_row(spelling: bool) -> usize {
    if spelling { SPELLING_ROWS } else { 0 }
}
