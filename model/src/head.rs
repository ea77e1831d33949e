//! What sets one kind of model apart: the part of the network above the encoder. No other file
//! knows which kinds there are.

use espalier_common::chart::Grammar;
use espalier_common::config::{ModelConfig, ModelKind};
use espalier_common::corpus::{Corpus, Example};
use espalier_common::tree::Tree;
use espalier_torch_ext::{DeviceBatch, IndexBuffer, Scope, SequenceLayout};
use serde::{Deserialize, Serialize};
use tch::Tensor;

use crate::encoder::{EncoderOutput, Widths};
use crate::flat::{Classes, FlatHead, FlatTargets};
use crate::frame::{self, FrameHead, FrameTargets, Labels};
use crate::span::{self, SpanHead, SpanTargets};
use crate::{ModelError, Work};

pub(crate) trait Head: Send {
    fn loss_names(&self) -> &'static [&'static str];

    /// See [`Model::is_capturable`](crate::Model::is_capturable).
    fn is_capturable(&self) -> bool;

    /// One scalar for each of [`Self::loss_names`], summed over the sentences.
    fn compute_losses(
        &self,
        encoded: &EncoderOutput,
        targets: &HeadBatch,
        batch: &DeviceBatch,
    ) -> Vec<Tensor>;

    /// From one to `k` distinct valid trees for each sentence, best first.
    fn predict(
        &self,
        encoded: &EncoderOutput,
        sentences: &[&[String]],
        k: usize,
    ) -> Vec<Vec<Prediction>>;
}

/// A head's training targets, from [`Outputs::collate`].
pub(crate) enum HeadBatch {
    Span(SpanTargets),
    Frame(FrameTargets),
    Flat(FlatTargets),
}

pub(crate) struct Prediction {
    pub tree: Tree,
    /// What the network itself believes, before calibration.
    pub log_probability: f32,
}

/// All that a head can say.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Outputs {
    Span(Grammar),
    Frame(Labels),
    Flat(Classes),
}

impl Outputs {
    pub fn none(kind: ModelKind) -> Self {
        match kind {
            ModelKind::Span => Self::Span(Grammar::default()),
            ModelKind::Frame => Self::Frame(Labels::default()),
            ModelKind::Flat => Self::Flat(Classes::default()),
        }
    }

    /// Refuses a training corpus with trees that this kind cannot express.
    pub fn check(&self, corpus: &Corpus) -> Result<(), ModelError> {
        match self {
            Self::Span(_) => span::check(corpus),
            Self::Frame(_) | Self::Flat(_) => Ok(()),
        }
    }

    /// Refuses labels that this kind cannot hold together, and says where `examples` has them.
    pub fn check_labels(&self, examples: &[Example]) -> Result<(), ModelError> {
        match self {
            Self::Span(grammar) => span::check_prefixes(grammar.labels(), examples),
            Self::Frame(_) | Self::Flat(_) => Ok(()),
        }
    }

    /// Appends what is new in `trees`. A weight's existing rows and columns keep their meaning.
    pub fn extend<'a>(&mut self, trees: impl Iterator<Item = &'a Tree>) {
        match self {
            Self::Span(grammar) => grammar.extend(trees),
            Self::Frame(labels) => labels.extend(trees),
            Self::Flat(classes) => classes.extend(trees),
        }
    }

    /// What in `corpus` this head can never get right.
    pub fn warnings(&self, corpus: &Corpus) -> Vec<String> {
        let (labels, particular) = match self {
            Self::Span(grammar) => (grammar.labels(), span::warnings(corpus)),
            Self::Frame(labels) => (labels.names(), Vec::new()),
            Self::Flat(classes) => (classes.labels(), Vec::new()),
        };
        unseen_labels(labels, corpus).into_iter().chain(particular).collect()
    }

    /// What the head needs for a sentence of `word_count` words.
    pub fn estimate_work(&self, config: &ModelConfig, word_count: usize) -> Work {
        match self {
            Self::Span(grammar) => span::estimate_work(&config.span, grammar, word_count),
            Self::Frame(labels) => frame::estimate_work(&config.frame, labels, word_count),
            Self::Flat(classes) => classes.estimate_work(word_count),
        }
    }

    pub fn collate(
        &self,
        config: &ModelConfig,
        trees: &[&Tree],
        positions: &SequenceLayout,
        buffer: &mut IndexBuffer,
    ) -> HeadBatch {
        match self {
            Self::Span(grammar) => HeadBatch::Span(SpanTargets::collate(
                &config.span,
                grammar,
                trees,
                positions,
                buffer,
            )),
            Self::Frame(labels) => HeadBatch::Frame(FrameTargets::collate(
                &config.frame,
                labels,
                trees,
                positions,
                buffer,
            )),
            Self::Flat(classes) => {
                HeadBatch::Flat(FlatTargets::collate(classes, trees, positions, buffer))
            }
        }
    }

    pub fn head(&self, scope: &Scope, config: &ModelConfig, widths: Widths) -> Box<dyn Head> {
        match self {
            Self::Span(grammar) => Box::new(SpanHead::new(scope, config, grammar.clone(), widths)),
            Self::Frame(labels) => Box::new(FrameHead::new(scope, config, labels.clone(), widths)),
            Self::Flat(classes) => Box::new(FlatHead::new(scope, config, classes.clone(), widths)),
        }
    }
}

fn unseen_labels(known: &[String], corpus: &Corpus) -> Option<String> {
    const LISTED: usize = 10;
    let known: std::collections::HashSet<_> = known.iter().collect();
    let (mut unseen, mut rows) = (std::collections::BTreeMap::new(), 0);
    for example in &corpus.examples {
        let labels = example.tree.root.nodes().map(|node| &node.label);
        let labels: Vec<_> = labels.filter(|label| !known.contains(label)).collect();
        rows += usize::from(!labels.is_empty());
        for label in labels {
            unseen.entry(label).or_insert(example.line);
        }
    }
    let listed = unseen.iter().take(LISTED).map(|(label, line)| format!("{label:?} (line {line})"));
    let listed: Vec<_> = listed.chain((unseen.len() > LISTED).then(|| "…".to_owned())).collect();
    (rows > 0).then(|| {
        let (path, listed) = (corpus.path.display(), listed.join(", "));
        format!("{path}: {rows} row(s) count as wrong, for labels that training lacks: {listed}")
    })
}
