//! The `model` section: which network to build. A model folder keeps a copy.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// The keys that a model's weights depend on.
const SHAPE: [&str; 11] = [
    "/kind",
    "/ensemble",
    "/encoder/pretrained",
    "/encoder/vectors",
    "/encoder/embedding",
    "/encoder/hidden",
    "/encoder/layers",
    "/encoder/spelling",
    "/span/hidden",
    "/frame/hidden",
    "/frame/anchors",
];

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ModelConfig {
    pub kind: ModelKind,
    /// How many networks are trained side by side, to vote on each parse.
    pub ensemble: usize,
    /// 0 also turns off word dropout, a pretrained encoder's dropout and slot swapping.
    pub dropout: f32,
    /// The share of sentences in which, each epoch, one slot is swapped for another sentence's.
    pub swap_slots: f32,
    pub encoder: EncoderConfig,
    pub span: SpanConfig,
    pub frame: FrameConfig,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ModelKind {
    Span,
    Frame,
    Flat,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct EncoderConfig {
    /// A Hugging Face name or a folder. The other keys describe the BiLSTM used without one.
    pub pretrained: Option<String>,
    /// GloVe or word2vec text vectors to start the word embeddings from.
    pub vectors: Option<PathBuf>,
    /// How often training must see a word to give it an embedding of its own.
    pub min_count: u64,
    pub embedding: usize,
    pub embedding_dropout: f32,
    /// The size of one direction's state.
    pub hidden: usize,
    pub layers: usize,
    /// Whether to add embeddings of a word's shape, prefix and suffix to its own.
    pub spelling: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SpanConfig {
    pub hidden: usize,
    pub edges: bool,
    pub loss: SpanLoss,
    /// The cross-entropy weight of the spans that no node covers.
    pub empty_weight: f32,
    pub decoder: SpanDecoder,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SpanLoss {
    CrossEntropy,
    Margin,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SpanDecoder {
    Cky,
    Greedy,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct FrameConfig {
    /// The size of each layer above the encoder. It is the only key here that a flat model reads.
    pub hidden: usize,
    pub global_loss: GlobalLoss,
    /// Whether every node points at a tagged value, which its label and the steps after it then see.
    /// Without, only values point, and at any word, as in the paper.
    pub anchors: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GlobalLoss {
    None,
    Unweighted,
    Weighted,
}

impl Default for ModelConfig {
    fn default() -> Self {
        Self {
            kind: ModelKind::Span,
            ensemble: 1,
            dropout: 0.3,
            swap_slots: 0.4,
            encoder: EncoderConfig::default(),
            span: SpanConfig::default(),
            frame: FrameConfig::default(),
        }
    }
}

impl Default for EncoderConfig {
    fn default() -> Self {
        Self {
            pretrained: None,
            vectors: None,
            min_count: 2,
            embedding: 200,
            embedding_dropout: 0.0,
            hidden: 164,
            layers: 2,
            spelling: true,
        }
    }
}

impl Default for SpanConfig {
    fn default() -> Self {
        Self {
            hidden: 200,
            edges: true,
            loss: SpanLoss::CrossEntropy,
            empty_weight: 0.4,
            decoder: SpanDecoder::Cky,
        }
    }
}

impl Default for FrameConfig {
    fn default() -> Self {
        Self { hidden: 128, global_loss: GlobalLoss::None, anchors: true }
    }
}

impl ModelConfig {
    /// On failure, gives the key at fault and what it must be.
    pub fn validate(&self) -> Result<(), (&'static str, &'static str)> {
        let Self { encoder, span, .. } = self;
        let size = |key, size| (key, (1..=8192).contains(&size), "must be from 1 to 8192");
        let node_only = span.loss == SpanLoss::Margin || span.decoder == SpanDecoder::Greedy;
        let rules = [
            ("model.ensemble", (1..=16).contains(&self.ensemble), "must be from 1 to 16"),
            (
                "model.ensemble",
                self.ensemble == 1 || span.loss != SpanLoss::Margin,
                "must be 1 with the margin loss, which gives no probabilities to vote with",
            ),
            ("model.dropout", (0.0..1.0).contains(&self.dropout), "must be at least 0 and below 1"),
            ("model.swap_slots", (0.0..=1.0).contains(&self.swap_slots), "must be from 0 to 1"),
            size("model.encoder.embedding", encoder.embedding),
            (
                "model.encoder.embedding_dropout",
                (0.0..1.0).contains(&encoder.embedding_dropout),
                "must be at least 0 and below 1",
            ),
            size("model.encoder.hidden", encoder.hidden),
            ("model.encoder.layers", (1..=16).contains(&encoder.layers), "must be from 1 to 16"),
            (
                "model.encoder.vectors",
                encoder.vectors.is_none() || encoder.pretrained.is_none(),
                "must be unset with a pretrained encoder, which has its own embeddings",
            ),
            size("model.frame.hidden", self.frame.hidden),
            size("model.span.hidden", span.hidden),
            (
                "model.span.empty_weight",
                span.empty_weight > 0.0 && span.empty_weight.is_finite(),
                "must be above 0",
            ),
            (
                "model.span.edges",
                !(span.edges && node_only),
                "must be false with the margin loss or the greedy decoder, which use node scores only",
            ),
        ];
        rules.into_iter().try_for_each(|(key, holds, rule)| holds.then_some(()).ok_or((key, rule)))
    }

    /// The key to lower first if the model is too large: the size that is furthest above its default.
    pub fn find_largest_size_key(&self) -> &'static str {
        let get_sizes = |Self { encoder, span, frame, ensemble, .. }: &Self| {
            [
                ("model.ensemble", *ensemble),
                ("model.encoder.hidden", encoder.hidden),
                ("model.encoder.embedding", encoder.embedding),
                ("model.encoder.layers", encoder.layers),
                ("model.span.hidden", span.hidden),
                ("model.frame.hidden", frame.hidden),
            ]
        };
        let sizes = get_sizes(self).into_iter().zip(get_sizes(&Self::default()));
        let multiples = sizes.map(|((key, size), (_, default))| (size / default, key));
        match multiples.max().filter(|&(multiple, _)| multiple > 1) {
            Some((_, key)) => key,
            None if self.encoder.pretrained.is_some() => "model.encoder.pretrained",
            None => "model.encoder.hidden",
        }
    }

    /// This config for fine-tuning a model that was made with `saved`, whose shape it takes. If it asks
    /// for another shape, gives the key at fault and the saved value.
    pub fn continuing(&self, saved: &Self) -> Result<Self, (String, String)> {
        let json = |config: &Self| serde_json::to_value(config).expect("paths came from text");
        let (mut own, default, saved) = (json(self), json(&Self::default()), json(saved));
        for key in SHAPE {
            let (value, wanted) = (own.pointer_mut(key).expect("a key"), saved.pointer(key));
            let wanted = wanted.expect("a key");
            if value != wanted && Some(&*value) != default.pointer(key) {
                return Err((format!("model{}", key.replace('/', ".")), wanted.to_string()));
            }
            value.clone_from(wanted);
        }
        Ok(Self::deserialize(own).expect("each value came from the same key"))
    }

    /// Anchors relative paths at `folder`. `pretrained` is a path if it names a folder there.
    pub fn resolve_paths(&mut self, folder: &Path) {
        let EncoderConfig { pretrained, vectors, .. } = &mut self.encoder;
        if let Some(path) = vectors {
            *path = folder.join(&*path);
        }
        if let Some(name) = pretrained.as_mut().filter(|name| folder.join(name).is_dir()) {
            *name = folder.join(&*name).to_string_lossy().into_owned();
        }
    }
}
