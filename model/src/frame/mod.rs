//! The frame parser (Gangadharaiah and Narayanaswamy 2020, "Recursive Template-based Frame
//! Generation for Task Oriented Dialog"): a tagger finds the values, a tree decoder says a template
//! from the top down, and a pointer fills it. One value may stand under several parents.

mod decoder;
mod global;
mod labels;
mod pointer;
mod step;
mod targets;

use std::iter::zip;

use espalier_common::config::{FrameConfig, GlobalLoss, ModelConfig};
use espalier_common::tree::{Span, Tree};
use espalier_torch_ext::{DeviceBatch, Linear, Scope};
use tch::Tensor;

use self::decoder::TreeDecoder;
pub(crate) use self::labels::Labels;
use self::pointer::Targets;
use self::step::Choice;
pub(crate) use self::targets::FrameTargets;
use crate::Work;
use crate::encoder::{EncoderOutput, Widths};
use crate::head::{Head, HeadBatch, Prediction};
use crate::tagger::{self, Tagger, Value};

pub(crate) struct FrameHead {
    config: FrameConfig,
    labels: Labels,
    tagger: Tagger,
    decoder: TreeDecoder,
    global: Option<Linear>,
}

impl FrameHead {
    pub fn new(scope: &Scope, config: &ModelConfig, labels: Labels, widths: Widths) -> Self {
        let count = labels.names().len();
        let global = || Linear::new(&scope.child("global"), widths.summary(), count);
        Self {
            config: config.frame.clone(),
            labels,
            tagger: Tagger::new(&scope.child("tagger"), config, widths, count),
            decoder: TreeDecoder::new(&scope.child("tree"), config, widths, count),
            global: (config.frame.global_loss != GlobalLoss::None).then(global),
        }
    }
}

/// About two steps a word, each with its own layers and a logit for every word.
pub(crate) fn estimate_work(config: &FrameConfig, labels: &Labels, word_count: usize) -> Work {
    let step_cost = (word_count * (word_count + 16) * config.hidden).div_ceil(256) as u64;
    Work { cost: tagger::estimate_cost(labels.names().len(), word_count) + step_cost, spans: 0 }
}

fn find_targets(config: &FrameConfig, words: &[String], values: &[Value]) -> Targets {
    if config.anchors {
        Targets::new(values.iter().map(|value| value.words.start), words.len())
    } else {
        Targets::new(0..words.len(), words.len())
    }
}

impl Head for FrameHead {
    fn loss_names(&self) -> &'static [&'static str] {
        &["slot", "tree", "pointer", "global"][..3 + usize::from(self.global.is_some())]
    }

    /// The number and the sizes of the decoder's levels differ from batch to batch.
    fn is_capturable(&self) -> bool {
        false
    }

    fn compute_losses(
        &self,
        encoded: &EncoderOutput,
        targets: &HeadBatch,
        batch: &DeviceBatch,
    ) -> Vec<Tensor> {
        let HeadBatch::Frame(targets) = targets else { unreachable!("a batch for another head") };
        let summaries = encoded.pool_sentences(&batch.get(targets.sentence_ends));
        let mut losses = vec![self.tagger.compute_loss(encoded, &targets.tags, batch)];
        losses.extend(self.decoder.compute_losses(encoded, &summaries, &targets.decoder, batch));
        losses.extend(self.global.as_ref().zip(targets.label_weights).map(|(layer, weights)| {
            global::compute_loss(&layer.compute_logits(&summaries), &batch.get_floats(weights))
        }));
        losses
    }

    fn predict(
        &self,
        encoded: &EncoderOutput,
        sentences: &[&[String]],
        _: usize,
    ) -> Vec<Vec<Prediction>> {
        let tagged = self.tagger.tag(encoded);
        let targets = zip(sentences, &tagged)
            .map(|(words, tagged)| find_targets(&self.config, words, &tagged.values));
        let targets: Vec<_> = targets.collect();
        let (levels, log_probabilities) = self.decoder.decode(encoded, &targets, &self.labels);
        let frames = step::frames_of(&levels, &self.labels, |&Choice { step, target, .. }| {
            let word = targets[step.sentence].word(target).expect("a value points at a word");
            value_from(word, &tagged[step.sentence].values)
        });
        let predictions = frames.into_iter().enumerate().map(|(at, root)| Prediction {
            tree: Tree { words: sentences[at].to_vec(), root },
            log_probability: tagged[at].log_probability + log_probabilities[at],
        });
        predictions.map(|prediction| vec![prediction]).collect()
    }
}

/// A pointer gives a value's first word, and the tags give its extent.
fn value_from(word: usize, tagged: &[Value]) -> Span {
    let around = tagged.iter().find(|value| value.words.range().contains(&word));
    Span::new(word, around.map_or(word + 1, |value| value.words.end))
}
