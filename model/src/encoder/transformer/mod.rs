//! The BERT family's encoder (Devlin et al. 2019). A word is its first subword.

mod architecture;
mod collator;
mod hub;
mod subwords;

use std::fs;

use espalier_torch_ext::{
    DeviceBatch, Dropout, Embedding, Init, LayerNorm, Linear, Scope, SelfAttention, SequenceLayout,
    gelu,
};
use serde::{Deserialize, Serialize};
use tch::Tensor;

use self::architecture::Architecture;
pub(crate) use self::collator::{TransformerBatch, TransformerCollator};
use self::subwords::Subwords;
use super::{Encoder, EncoderBatch, EncoderOutput, Widths, spelling};
use crate::ModelError;
use crate::weights::Weights;

const ZERO: Init = Init::Constant(0.0);

/// A pretrained encoder, but for its weights.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Pretrained {
    architecture: Architecture,
    subwords: Subwords,
}

impl Pretrained {
    /// `name` is a folder, or a model's name on the Hugging Face hub.
    pub fn fetch(name: &str) -> Result<(Self, Weights), ModelError> {
        fn parse<T>(
            name: &str,
            file: &str,
            parse: impl FnOnce(String) -> Result<T, String>,
        ) -> Result<T, ModelError> {
            let path = hub::locate(name, file)?;
            let text = fs::read_to_string(&path).map_err(|error| error.to_string());
            text.and_then(parse).map_err(|problem| ModelError::in_file(&path, problem))
        }
        let architecture = parse(name, "config.json", |json| Architecture::from_config(&json))?;
        let subwords = parse(name, "tokenizer.json", |json| {
            Subwords::try_from(json)?.within(architecture.vocab_size)
        })?;
        let weights = Weights::read(&hub::locate(name, "model.safetensors")?)?;
        let weights = architecture.rename(weights)?;
        Ok((Self { architecture, subwords }, weights))
    }
}

pub(crate) struct Transformer {
    hidden_size: usize,
    head_count: usize,
    word_embeddings: Embedding,
    position_embeddings: Embedding,
    token_type_embeddings: Option<Embedding>,
    norm: LayerNorm,
    dropout: Dropout,
    layers: Vec<Layer>,
    /// Restores the capitals that an uncased tokeniser removes.
    shape_embeddings: Embedding,
}

struct Layer {
    qkv_proj: Linear,
    attention_dropout: Dropout,
    out_proj: ResidualProjection,
    up_proj: Linear,
    down_proj: ResidualProjection,
}

/// A sublayer's last linear map, whose output is added to the residual and normalised.
struct ResidualProjection {
    linear: Linear,
    dropout: Dropout,
    norm: LayerNorm,
}

impl Transformer {
    pub fn new(scope: &Scope, pretrained: &Pretrained) -> Self {
        let (sizes, width) = (&pretrained.architecture, pretrained.architecture.hidden_size);
        let shape_embeddings =
            Embedding::new(&scope.child("shapes"), spelling::SHAPES, width, ZERO);
        let scope = scope.clone().pretrained();
        let table = |name, rows| Embedding::new(&scope.child(name), rows, width, ZERO);
        let layer = |index| Layer::new(&scope.child(format!("layer{index}")), sizes);
        Self {
            hidden_size: width,
            head_count: sizes.num_attention_heads,
            word_embeddings: Embedding::sparse(
                &scope.child("words"),
                sizes.vocab_size,
                width,
                ZERO,
            ),
            position_embeddings: table("places", sizes.max_position_embeddings),
            token_type_embeddings: (sizes.type_vocab_size > 0)
                .then(|| table("segments", sizes.type_vocab_size)),
            norm: LayerNorm::new(&scope.child("norm"), width, sizes.layer_norm_eps),
            dropout: Dropout::new(&scope, sizes.hidden_dropout_prob),
            layers: (0..sizes.num_hidden_layers).map(layer).collect(),
            shape_embeddings,
        }
    }
}

impl Encoder for Transformer {
    fn widths(&self) -> Widths {
        Widths { state: self.hidden_size, embedding: None }
    }

    fn forward<'a>(
        &self,
        inputs: &EncoderBatch,
        positions: &'a SequenceLayout,
        batch: &DeviceBatch,
    ) -> EncoderOutput<'a> {
        let EncoderBatch::Transformer(inputs) = inputs else {
            unreachable!("a batch for another encoder")
        };
        let mut states = self.word_embeddings.forward(&batch.get(inputs.subword_ids))
            + self.position_embeddings.forward(&batch.get(inputs.position_ids));
        if let Some(embeddings) = &self.token_type_embeddings {
            states += embeddings.forward(&batch.get(inputs.token_type_id));
        }
        let rows = &inputs.layout.rows;
        let attention = SelfAttention::new(&inputs.layout, self.head_count, states.kind(), batch);
        states = self.dropout.forward(&self.norm.forward(&states), rows, batch);
        for layer in &self.layers {
            states = layer.forward(&states, &attention, rows, batch);
        }
        let hidden_states = states.index_select(0, &batch.get(inputs.first_subword_rows))
            + self.shape_embeddings.forward(&batch.get(inputs.shape_ids));
        EncoderOutput { positions, hidden_states, embeddings: None }
    }
}

impl Layer {
    fn new(scope: &Scope, sizes: &Architecture) -> Self {
        let (width, inner) = (sizes.hidden_size, sizes.intermediate_size);
        let residual = |scope: Scope, inputs| ResidualProjection {
            linear: Linear::new(&scope, inputs, width),
            dropout: Dropout::new(&scope, sizes.hidden_dropout_prob),
            norm: LayerNorm::new(&scope.child("norm"), width, sizes.layer_norm_eps),
        };
        Self {
            qkv_proj: Linear::new(&scope.child("attention"), width, 3 * width),
            attention_dropout: Dropout::new(scope, sizes.attention_probs_dropout_prob),
            out_proj: residual(scope.child("mix"), width),
            up_proj: Linear::new(&scope.child("widen"), width, inner),
            down_proj: residual(scope.child("narrow"), inner),
        }
    }

    fn forward(
        &self,
        states: &Tensor,
        attention: &SelfAttention,
        rows: &SequenceLayout,
        batch: &DeviceBatch,
    ) -> Tensor {
        let attended =
            attention.forward(&self.qkv_proj.forward(states), &self.attention_dropout, batch);
        let states = self.out_proj.forward(&attended, states, rows, batch);
        self.down_proj.forward(&gelu(&self.up_proj.forward(&states)), &states, rows, batch)
    }
}

impl ResidualProjection {
    fn forward(
        &self,
        inputs: &Tensor,
        residual: &Tensor,
        rows: &SequenceLayout,
        batch: &DeviceBatch,
    ) -> Tensor {
        let update = self.dropout.forward(&self.linear.forward(inputs), rows, batch);
        self.norm.forward(&(update + residual))
    }
}
