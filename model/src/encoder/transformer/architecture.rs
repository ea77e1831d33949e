//! How Hugging Face's files describe and name each family's encoder.

use std::collections::HashMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use tch::Tensor;

use crate::ModelError;
use crate::weights::Weights;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Family {
    Bert,
    Roberta,
    XlmRoberta,
    Distilbert,
}

/// A `config.json`, under BERT's names.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Architecture {
    model_type: Family,
    pub vocab_size: usize,
    #[serde(alias = "dim")]
    pub hidden_size: usize,
    #[serde(alias = "hidden_dim")]
    pub intermediate_size: usize,
    #[serde(alias = "n_heads")]
    pub num_attention_heads: usize,
    #[serde(alias = "n_layers")]
    pub num_hidden_layers: usize,
    pub max_position_embeddings: usize,
    #[serde(default)]
    pub type_vocab_size: usize,
    #[serde(default = "bert_epsilon")]
    pub layer_norm_eps: f64,
    #[serde(alias = "dropout")]
    pub hidden_dropout_prob: f32,
    #[serde(alias = "attention_dropout")]
    pub attention_probs_dropout_prob: f32,
    pad_token_id: Option<usize>,
}

fn bert_epsilon() -> f64 {
    1e-12
}

/// Each module of a layer: its name here, in BERT and RoBERTa, and in DistilBERT. Modules that share
/// a name here are stacked.
const LAYER: [[&str; 3]; 8] = [
    ["attention", "attention.self.query", "attention.q_lin"],
    ["attention", "attention.self.key", "attention.k_lin"],
    ["attention", "attention.self.value", "attention.v_lin"],
    ["mix", "attention.output.dense", "attention.out_lin"],
    ["mix.norm", "attention.output.LayerNorm", "sa_layer_norm"],
    ["widen", "intermediate.dense", "ffn.lin1"],
    ["narrow", "output.dense", "ffn.lin2"],
    ["narrow.norm", "output.LayerNorm", "output_layer_norm"],
];

impl Architecture {
    pub fn from_config(json: &str) -> Result<Self, String> {
        let config: serde_json::Value = serde_json::from_str(json).map_err(|it| it.to_string())?;
        let family = &config["model_type"];
        if Family::deserialize(family).is_err() {
            return Err(format!(
                "the model type {family} is not supported; choose a model of type bert, roberta, \
                 xlm-roberta or distilbert"
            ));
        }
        let fixed = [
            ("hidden_act", "gelu"),
            ("activation", "gelu"),
            ("position_embedding_type", "absolute"),
        ];
        for (key, supported) in fixed {
            if let Some(found) = config[key].as_str().filter(|&found| found != supported) {
                return Err(format!("{key} is {found:?}, and only {supported:?} is supported"));
            }
        }
        let sizes = Self::deserialize(config).map_err(|error| error.to_string())?;
        if sizes.hidden_size.checked_rem(sizes.num_attention_heads) != Some(0) {
            return Err("the number of heads does not divide the hidden size".to_owned());
        }
        if sizes.places().is_empty() {
            return Err("max_position_embeddings leaves no position".to_owned());
        }
        Ok(sizes)
    }

    /// The rows of the position table that a sentence takes in turn.
    pub fn places(&self) -> Range<usize> {
        let first = match self.model_type {
            Family::Roberta | Family::XlmRoberta => self.pad_token_id.unwrap_or(1) + 1,
            Family::Bert | Family::Distilbert => 0,
        };
        first..self.max_position_embeddings
    }

    /// Gives a checkpoint's tensors the names that they have here, and drops its task's head.
    pub fn rename(&self, mut checkpoint: Weights) -> Result<Weights, ModelError> {
        let tensors = checkpoint.tensors.drain().map(|(name, tensor)| (plain(&name), tensor));
        let mut theirs: HashMap<_, _> = tensors.collect();
        for (own, name) in self.names() {
            let mut tensor = theirs.remove(&name).ok_or_else(|| checkpoint.lacks(&name))?;
            if let Some(above) = checkpoint.tensors.remove(&own) {
                tensor = Tensor::f_cat(&[above, tensor], 0)
                    .map_err(|error| Weights::error(&checkpoint.path, error))?;
            }
            checkpoint.tensors.insert(own, tensor);
        }
        Ok(checkpoint)
    }

    /// Each tensor's name here and in a checkpoint.
    fn names(&self) -> Vec<(String, String)> {
        let mut names = Vec::new();
        let mut add = |own: &str, theirs: &str, parts: &[&str]| {
            let pair = |part| (format!("encoder.{own}.{part}"), format!("{theirs}.{part}"));
            names.extend(parts.iter().map(pair));
        };
        add("words", "embeddings.word_embeddings", &["weight"]);
        add("places", "embeddings.position_embeddings", &["weight"]);
        if self.type_vocab_size > 0 {
            add("segments", "embeddings.token_type_embeddings", &["weight"]);
        }
        add("norm", "embeddings.LayerNorm", &["weight", "bias"]);
        for layer in 0..self.num_hidden_layers {
            for [own, bert, distilbert] in LAYER {
                let theirs = match self.model_type {
                    Family::Distilbert => format!("transformer.layer.{layer}.{distilbert}"),
                    _ => format!("encoder.layer.{layer}.{bert}"),
                };
                add(&format!("layer{layer}.{own}"), &theirs, &["weight", "bias"]);
            }
        }
        names
    }
}

/// Without the prefix of a model that has a head, or TensorFlow's words for a norm's weights.
fn plain(name: &str) -> String {
    let bare = ["bert.", "roberta.", "distilbert."].iter().find_map(|it| name.strip_prefix(it));
    bare.unwrap_or(name).replace(".gamma", ".weight").replace(".beta", ".bias")
}
