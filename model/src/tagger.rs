//! The slot decoder: finds values by giving each word a BIO tag, in view of the tag before it.

use std::iter::zip;

use espalier_common::config::ModelConfig;
use espalier_common::tree::Span;
use espalier_torch_ext::{
    DeviceBatch, Dropout, Embedding, Field, IGNORE_INDEX, IndexBuffer, Init, Linear, Scope,
    SequenceLayout, cross_entropy, on_host,
};
use tch::Tensor;

use crate::encoder::{EncoderOutput, Widths};
use crate::softmax::choose;

/// The tags are O, and then B and I for each class.
const OUTSIDE: usize = 0;

fn begin(class: usize) -> usize {
    1 + 2 * class
}

fn inside(class: usize) -> usize {
    2 + 2 * class
}

fn class_of(tag: usize) -> Option<usize> {
    Some(tag.checked_sub(1)? / 2)
}

#[derive(Clone, Copy)]
pub(crate) struct Value {
    pub words: Span,
    pub class: usize,
}

pub(crate) struct Tagged {
    /// In the order of the sentence.
    pub values: Vec<Value>,
    pub log_probability: f32,
}

/// The words of a batch, without the markers.
struct WordBatch {
    layout: SequenceLayout,
    /// Each word's position.
    position_rows: Field,
}

impl WordBatch {
    fn collate(positions: &SequenceLayout, buffer: &mut IndexBuffer) -> Self {
        let layout = positions.map_lengths(|length| length - 2);
        let rows = positions.ranges().flat_map(|rows| rows.start + 1..rows.end - 1);
        Self { position_rows: buffer.push_rows(&layout, 0, rows), layout }
    }
}

pub(crate) struct TagTargets {
    words: WordBatch,
    tags: Field,
    previous_tags: Field,
}

impl TagTargets {
    /// Of a sentence's `values` that overlap, the first is the target.
    pub fn collate(
        values: &[Vec<Value>],
        positions: &SequenceLayout,
        buffer: &mut IndexBuffer,
    ) -> Self {
        let words = WordBatch::collate(positions, buffer);
        let tag_sentence = |(values, word_count): (&Vec<Value>, usize)| {
            let mut tags = vec![OUTSIDE; word_count];
            for &Value { words, class } in values {
                let tags = &mut tags[words.range()];
                if tags.iter().all(|&tag| tag == OUTSIDE) {
                    tags.fill(inside(class));
                    tags[0] = begin(class);
                }
            }
            tags
        };
        let tags: Vec<_> = zip(values, words.layout.lengths()).map(tag_sentence).collect();
        let previous_tags =
            tags.iter().flat_map(|tags| [OUTSIDE].iter().chain(&tags[..tags.len() - 1]));
        Self {
            previous_tags: buffer.push_rows(&words.layout, OUTSIDE as i64, previous_tags.copied()),
            tags: buffer.push_rows(&words.layout, IGNORE_INDEX, tags.into_iter().flatten()),
            words,
        }
    }
}

/// In the units of [`Work::cost`](crate::Work).
pub(crate) fn estimate_cost(class_count: usize, word_count: usize) -> u64 {
    (word_count * begin(class_count).div_ceil(128)) as u64
}

pub(crate) struct Tagger {
    tags: usize,
    hidden: Linear,
    dropout: Dropout,
    output: Linear,
    /// What a tag adds to the scores of the next.
    transitions: Embedding,
}

impl Tagger {
    pub fn new(scope: &Scope, config: &ModelConfig, widths: Widths, classes: usize) -> Self {
        let (hidden, tags) = (config.frame.hidden, begin(classes));
        Self {
            tags,
            hidden: Linear::new(&scope.child("hidden"), widths.state, hidden),
            dropout: Dropout::new(scope, config.dropout),
            output: Linear::new(&scope.child("output"), hidden, tags),
            transitions: Embedding::new(
                &scope.child("transitions"),
                tags,
                tags,
                Init::Constant(0.0),
            ),
        }
    }

    pub fn compute_loss(
        &self,
        encoded: &EncoderOutput,
        targets: &TagTargets,
        batch: &DeviceBatch,
    ) -> Tensor {
        let transitions = self.transitions.forward(&batch.get(targets.previous_tags));
        cross_entropy(
            &(self.compute_logits(encoded, &targets.words, batch) + transitions),
            &batch.get(targets.tags),
        )
    }

    pub fn tag(&self, encoded: &EncoderOutput) -> Vec<Tagged> {
        let mut buffer = IndexBuffer::default();
        let words = WordBatch::collate(encoded.positions, &mut buffer);
        let logits = on_host(&self.compute_logits(
            encoded,
            &words,
            &buffer.to_device(encoded.hidden_states.device()),
        ));
        let transitions = on_host(&self.transitions.get_table());
        let sentences =
            words.layout.ranges().map(|rows| &logits[rows.start * self.tags..rows.end * self.tags]);
        sentences.map(|logits| self.tag_greedily(logits, &transitions)).collect()
    }

    /// `[words, tags]`, without the transitions.
    fn compute_logits(
        &self,
        encoded: &EncoderOutput,
        words: &WordBatch,
        batch: &DeviceBatch,
    ) -> Tensor {
        let hidden = self
            .hidden
            .forward(&encoded.hidden_states.index_select(0, &batch.get(words.position_rows)));
        self.output.compute_logits(&self.dropout.forward_after_relu(&hidden, &words.layout, batch))
    }

    fn tag_greedily(&self, scores: &[f32], transitions: &[f32]) -> Tagged {
        let (mut tagged, mut before) = (Tagged { values: vec![], log_probability: 0.0 }, OUTSIDE);
        for (word, own) in scores.chunks(self.tags).enumerate() {
            let scores = zip(own, &transitions[before * self.tags..]).map(|(a, b)| a + b);
            let may_follow = |tag| {
                class_of(tag).is_none_or(|it| tag == begin(it) || class_of(before) == Some(it))
            };
            let (tag, log_probability) =
                choose(&scores.collect::<Vec<_>>(), may_follow).expect("O may follow any tag");
            match (class_of(tag), tagged.values.last_mut()) {
                (None, _) => {}
                (Some(class), Some(last)) if tag == inside(class) => last.words.end += 1,
                (Some(class), _) => {
                    tagged.values.push(Value { words: Span::new(word, word + 1), class });
                }
            }
            tagged.log_probability += log_probability;
            before = tag;
        }
        tagged
    }
}
