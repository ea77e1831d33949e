//! The host half of a training pass: from trees to one index buffer. It uses no tensor, so it can run
//! on any thread.

use std::sync::Arc;

use espalier_common::tree::Tree;
use espalier_torch_ext::{IndexBuffer, SequenceLayout};

use crate::augmentation::Augmenter;
use crate::blueprint::Blueprint;
use crate::encoder::{EncoderBatch, EncoderCollator, lay_out_positions};
use crate::head::HeadBatch;

/// A training example. All of its dropout follows from `dropout_seed`.
#[derive(Clone, Copy)]
pub struct Sample<'a> {
    pub tree: &'a Tree,
    pub dropout_seed: u64,
}

/// The resources that one sentence needs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Work {
    /// Time and memory, in units of one span, which holds about 3 kB until the backward pass.
    pub cost: u64,
    pub spans: u64,
}

/// The input of one forward and backward pass.
pub struct MicroBatch {
    pub indices: IndexBuffer,
    pub(crate) positions: SequenceLayout,
    /// One for each member of the ensemble.
    pub(crate) members: Vec<MemberBatch>,
    pub(crate) targets: HeadBatch,
}

pub(crate) struct MemberBatch {
    pub inputs: EncoderBatch,
    pub dropout_seeds: Vec<u64>,
}

impl MicroBatch {
    /// The seed of libtorch's generator, from which a padded pass draws its dropout masks.
    pub fn get_generator_seed(&self) -> u64 {
        self.members[0].dropout_seeds.iter().copied().fold(0, u64::wrapping_add)
    }
}

pub struct Collator {
    blueprint: Arc<Blueprint>,
    encoder: Box<dyn EncoderCollator>,
    is_padded: bool,
}

impl Collator {
    pub(crate) fn new(blueprint: Arc<Blueprint>, is_padded: bool) -> Self {
        Self { encoder: blueprint.inputs.create_collator(&blueprint.config), blueprint, is_padded }
    }

    /// Whether its batches have static shapes.
    pub fn is_padded(&self) -> bool {
        self.is_padded
    }

    /// For training, which holds the activations of all members at once.
    pub fn estimate_work(&self, tree: &Tree) -> Work {
        let work = self.estimate_member_work(&tree.words);
        Work { cost: work.cost * self.blueprint.config.ensemble as u64, ..work }
    }

    pub(crate) fn estimate_member_work(&self, words: &[String]) -> Work {
        let head = self.blueprint.outputs.estimate_work(&self.blueprint.config, words.len());
        Work { cost: head.cost + self.encoder.estimate_cost(words), ..head }
    }

    pub fn create_augmenter<'a>(&self, trees: &'a [Tree]) -> Augmenter<'a> {
        Augmenter::new(
            trees,
            if self.is_stochastic() { self.blueprint.config.swap_slots } else { 0.0 },
        )
    }

    /// `samples` must not be empty.
    pub fn collate(&mut self, samples: &[Sample]) -> MicroBatch {
        let trees: Vec<_> = samples.iter().map(|sample| sample.tree).collect();
        let sentences: Vec<_> = trees.iter().map(|tree| tree.words.as_slice()).collect();
        let (positions, mut indices) =
            (lay_out_positions(&sentences, self.is_padded), IndexBuffer::default());
        let seeded_samples = if self.is_stochastic() { samples } else { &[] };
        let collate_member = |member| {
            let dropout_seeds: Vec<_> = seeded_samples
                .iter()
                .map(|sample| sample.dropout_seed.wrapping_add(member))
                .collect();
            let inputs = self.encoder.collate(&sentences, &dropout_seeds, &positions, &mut indices);
            MemberBatch { inputs, dropout_seeds }
        };
        let members = (0..self.blueprint.config.ensemble as u64).map(collate_member).collect();
        let targets = self.blueprint.outputs.collate(
            &self.blueprint.config,
            &trees,
            &positions,
            &mut indices,
        );
        MicroBatch { indices, positions, members, targets }
    }

    /// The encoder's input for a pass without dropout, and the layout of its output.
    pub(crate) fn collate_for_inference(
        &mut self,
        sentences: &[&[String]],
        indices: &mut IndexBuffer,
    ) -> (EncoderBatch, SequenceLayout) {
        let positions = lay_out_positions(sentences, self.is_padded);
        (self.encoder.collate(sentences, &[], &positions, indices), positions)
    }

    /// In ascending order, every row of a sparse embedding table in which `samples` can leave a
    /// gradient. Each member of the ensemble has one such table.
    pub fn get_embedding_indices(&mut self, samples: &[Sample]) -> Vec<usize> {
        let sentences: Vec<_> = samples.iter().map(|sample| sample.tree.words.as_slice()).collect();
        let mut indices = self.encoder.get_embedding_indices(&sentences);
        indices.sort_unstable();
        indices.dedup();
        indices
    }

    fn is_stochastic(&self) -> bool {
        self.blueprint.config.dropout > 0.0
    }
}
