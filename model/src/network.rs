//! An encoder under a head, or an ensemble of several, which learn separately and vote.

use std::iter::zip;

use espalier_torch_ext::{DeviceBatch, ParameterRegistry, SequenceLayout};
use tch::{Kind, Tensor};

use crate::blueprint::Blueprint;
use crate::collator::MicroBatch;
use crate::encoder::{Encoder, EncoderBatch};
use crate::head::{Head, Prediction};
use crate::vote;

pub(crate) struct Network {
    /// One or more, all of one shape.
    pub members: Vec<Member>,
}

pub(crate) struct Member {
    pub encoder: Box<dyn Encoder>,
    pub head: Box<dyn Head>,
}

/// What the names of each member's parameters begin with.
pub(crate) fn prefixes(members: usize) -> impl Iterator<Item = String> {
    [String::new()].into_iter().chain((1..members).map(|member| format!("member{member}.")))
}

impl Network {
    /// Registers its parameters in `registry`.
    pub fn new(blueprint: &Blueprint, registry: &ParameterRegistry) -> Self {
        let Blueprint { config, inputs, outputs, .. } = blueprint;
        let member = |prefix| {
            let scope = |part| registry.scope(&format!("{prefix}{part}"));
            let encoder = inputs.encoder(&scope("encoder"), config);
            Member { head: outputs.head(&scope("head"), config, encoder.widths()), encoder }
        };
        Self { members: prefixes(config.ensemble).map(member).collect() }
    }

    /// [`Head::compute_losses`] in one tensor, as the mean over the members.
    pub fn compute_losses(&self, micro_batch: &MicroBatch, indices: &Tensor) -> Tensor {
        let losses =
            zip(&self.members, &micro_batch.members).map(|(Member { encoder, head }, member)| {
                let batch = DeviceBatch {
                    indices: indices.shallow_clone(),
                    dropout_seeds: &member.dropout_seeds,
                };
                let encoded = encoder.forward(&member.inputs, &micro_batch.positions, &batch);
                Tensor::stack(&head.compute_losses(&encoded, &micro_batch.targets, &batch), 0)
            });
        match <[Tensor; 1]>::try_from(losses.collect::<Vec<_>>()) {
            Ok([only]) => only,
            Err(losses) => Tensor::stack(&losses, 0).mean_dim(0, false, Kind::Float),
        }
    }

    /// As [`Head::predict`]. `inputs` and `positions` are those of `sentences`.
    pub fn predict(
        &self,
        sentences: &[&[String]],
        inputs: &EncoderBatch,
        positions: &SequenceLayout,
        batch: &DeviceBatch,
        k: usize,
    ) -> Vec<Vec<Prediction>> {
        let predict = |Member { encoder, head }: &Member, k| {
            head.predict(&encoder.forward(inputs, positions, batch), sentences, k)
        };
        if let [only] = &self.members[..] {
            return predict(only, k);
        }
        let mut ballots: Vec<_> = sentences.iter().map(|_| Vec::new()).collect();
        for member in &self.members {
            let ranked = predict(member, k.max(vote::VOTES));
            ballots.iter_mut().zip(ranked).for_each(|(ballots, ranked)| ballots.push(ranked));
        }
        ballots.into_iter().map(|ballots| vote::count(ballots, k)).collect()
    }
}
