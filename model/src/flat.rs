//! The frame paper's baseline (its section 4.2): a classifier for the root, and a tagger whose
//! classes carry group indices, so that one tag says all the places where a value stands.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::zip;

use espalier_common::config::ModelConfig;
use espalier_common::tree::{FlatSlot, Role, Span, Tree};
use espalier_torch_ext::{
    DeviceBatch, Field, IGNORE_INDEX, IndexBuffer, Linear, Scope, SequenceLayout, cross_entropy,
    on_host,
};
use serde::{Deserialize, Serialize};
use tch::Tensor;

use crate::Work;
use crate::encoder::{EncoderOutput, Widths, collate_sentence_ends};
use crate::head::{Head, HeadBatch, Prediction};
use crate::numbering::Numbering;
use crate::softmax::choose;
use crate::tagger::{self, TagTargets, Tagger, Value};

/// What a flat model can say.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Classes {
    labels: Numbering<String>,
    roots: Numbering<String>,
    values: Numbering<BTreeSet<FlatSlot>>,
}

impl Classes {
    pub fn extend<'a>(&mut self, trees: impl Iterator<Item = &'a Tree>) {
        for tree in trees {
            self.roots.add(&tree.root.label);
            for node in tree.root.nodes() {
                self.labels.add(&node.label);
            }
            for slots in slots_by_value(tree).values() {
                self.values.add(slots);
            }
        }
    }

    pub fn labels(&self) -> &[String] {
        self.labels.items()
    }

    pub fn estimate_work(&self, word_count: usize) -> Work {
        Work { cost: tagger::estimate_cost(self.values.items().len(), word_count), spans: 0 }
    }

    /// Slot swapping can move a value to where the corpus has none. Such a value is left untagged.
    fn values_of(&self, tree: &Tree) -> Vec<Value> {
        let value = |(words, slots)| Some(Value { words, class: self.values.number(&slots)? });
        slots_by_value(tree).into_iter().filter_map(value).collect()
    }

    fn frame(&self, words: &[String], root: usize, values: &[Value]) -> Tree {
        let root = &self.roots.items()[root];
        let slots = values.iter().flat_map(|value| {
            self.values.items()[value.class].iter().map(|slot| (value.words, slot))
        });
        let fits = |label: &String| Role::of(root).may_hold(Role::of(label));
        Tree::from_flat(words, root, slots.filter(|(_, slot)| slot.path.first().is_some_and(fits)))
    }
}

fn slots_by_value(tree: &Tree) -> BTreeMap<Span, BTreeSet<FlatSlot>> {
    let mut slots = BTreeMap::<_, BTreeSet<_>>::new();
    for (value, slot) in tree.to_flat() {
        slots.entry(value).or_default().insert(slot);
    }
    slots
}

pub(crate) struct FlatTargets {
    tags: TagTargets,
    sentence_ends: Field,
    roots: Field,
}

impl FlatTargets {
    pub fn collate(
        classes: &Classes,
        trees: &[&Tree],
        positions: &SequenceLayout,
        buffer: &mut IndexBuffer,
    ) -> Self {
        let values: Vec<_> = trees.iter().map(|tree| classes.values_of(tree)).collect();
        let roots = trees.iter().map(|tree| {
            classes.roots.number(&tree.root.label).expect("a root label from training")
        });
        Self {
            tags: TagTargets::collate(&values, positions, buffer),
            sentence_ends: collate_sentence_ends(positions, buffer),
            roots: buffer.push_rows(&positions.map_lengths(|_| 1), IGNORE_INDEX, roots),
        }
    }
}

pub(crate) struct FlatHead {
    classes: Classes,
    root: Linear,
    tagger: Tagger,
}

impl FlatHead {
    pub fn new(scope: &Scope, config: &ModelConfig, classes: Classes, widths: Widths) -> Self {
        let (roots, values) = (classes.roots.items().len(), classes.values.items().len());
        Self {
            classes,
            root: Linear::new(&scope.child("root"), widths.summary(), roots),
            tagger: Tagger::new(&scope.child("tagger"), config, widths, values),
        }
    }
}

impl Head for FlatHead {
    fn loss_names(&self) -> &'static [&'static str] {
        &["slot", "root"]
    }

    fn is_capturable(&self) -> bool {
        true
    }

    fn compute_losses(
        &self,
        encoded: &EncoderOutput,
        targets: &HeadBatch,
        batch: &DeviceBatch,
    ) -> Vec<Tensor> {
        let HeadBatch::Flat(targets) = targets else { unreachable!("a batch for another head") };
        let root_logits =
            self.root.compute_logits(&encoded.pool_sentences(&batch.get(targets.sentence_ends)));
        vec![
            self.tagger.compute_loss(encoded, &targets.tags, batch),
            cross_entropy(&root_logits, &batch.get(targets.roots)),
        ]
    }

    fn predict(
        &self,
        encoded: &EncoderOutput,
        sentences: &[&[String]],
        _: usize,
    ) -> Vec<Vec<Prediction>> {
        let roots = on_host(&self.root.compute_logits(&encoded.pool_sentences_for_inference()));
        let roots = roots.chunks(self.classes.roots.items().len());
        let predictions = zip(zip(sentences, roots), self.tagger.tag(encoded));
        let predictions = predictions.map(|((words, roots), tagged)| {
            let (root, log_probability) = choose(roots, |_| true).expect("a corpus has a root");
            let tree = self.classes.frame(words, root, &tagged.values);
            vec![Prediction { tree, log_probability: log_probability + tagged.log_probability }]
        });
        predictions.collect()
    }
}
