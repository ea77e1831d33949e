//! Collates this rank's part of each step on a thread of its own, ahead of the step.
//!
//! A step's batch is a function of the config and the step number, so all ranks agree on it without
//! communicating.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, SendError, SyncSender, sync_channel};
use std::thread;
use std::time::{Duration, Instant};

use espalier_common::sampler::{build_batches, derive_seed, shard_batch, split_micro_batches};
use espalier_common::tree::Tree;
use espalier_model::{Collator, MicroBatch, Sample};

/// Enough steps for a GPU to stay busy while the next epoch is augmented and shuffled.
const PREFETCH_STEP_COUNT: usize = 32;

/// Each use of randomness has a stream of its own.
enum RandomStream {
    Augmentation,
    Order,
    Dropout,
}

#[derive(Clone)]
pub struct LoaderConfig {
    pub trees: Arc<[Tree]>,
    pub seed: u64,
    pub batch_size: usize,
    pub steps_per_epoch: u64,
    pub rank: usize,
    pub world_size: usize,
    pub max_micro_batch_cost: u64,
}

pub struct StepBatch {
    /// This rank's shard, which may be empty.
    pub micro_batches: Vec<CostedMicroBatch>,
    /// The rows of the sparse tables that the global batch uses.
    pub embedding_indices: Vec<usize>,
    /// Of the global batch.
    pub sentence_count: usize,
    pub span_count: u64,
    /// Includes the preparation of the epoch, for its first batch.
    pub collate_time: Duration,
}

pub struct CostedMicroBatch {
    pub micro_batch: MicroBatch,
    pub sentence_count: usize,
    pub cost: u64,
}

/// Its thread ends when it is dropped.
pub struct DataLoader(Receiver<StepBatch>);

impl DataLoader {
    /// `steps` count from 0.
    pub fn start(config: LoaderConfig, collator: Collator, steps: Range<u64>) -> Self {
        let (sender, receiver) = sync_channel(PREFETCH_STEP_COUNT);
        thread::spawn(move || config.send_batches(collator, steps, &sender).is_ok());
        Self(receiver)
    }

    pub fn receive_batch(&self) -> StepBatch {
        self.0.recv().expect("the loader has a batch for each of its steps")
    }
}

impl LoaderConfig {
    fn send_batches(
        &self,
        mut collator: Collator,
        steps: Range<u64>,
        sender: &SyncSender<StepBatch>,
    ) -> Result<(), SendError<StepBatch>> {
        let mut start_time = Instant::now();
        let augmenter = collator.create_augmenter(&self.trees);
        for epoch in steps.start / self.steps_per_epoch..steps.end.div_ceil(self.steps_per_epoch) {
            let derive_stream_seed =
                |stream: RandomStream| derive_seed([self.seed, epoch + 1, stream as u64]);
            let trees: Vec<Cow<Tree>> =
                augmenter.augment(derive_stream_seed(RandomStream::Augmentation));
            let lengths: Vec<_> = trees.iter().map(|tree| tree.words.len()).collect();
            let batches =
                build_batches(&lengths, self.batch_size, derive_stream_seed(RandomStream::Order));
            // A sample's dropout seed does not depend on which rank or micro-batch takes it.
            let dropout_seed = derive_stream_seed(RandomStream::Dropout);
            let create_sample = |&example: &usize| Sample {
                tree: &trees[example],
                dropout_seed: derive_seed([dropout_seed, example as u64]),
            };
            for (_, examples) in (epoch * self.steps_per_epoch..)
                .zip(batches)
                .filter(|(step, _)| steps.contains(step))
            {
                let samples: Vec<_> = examples.iter().map(create_sample).collect();
                sender.send(self.collate_step(&mut collator, &samples, start_time))?;
                start_time = Instant::now();
            }
        }
        Ok(())
    }

    fn collate_step(
        &self,
        collator: &mut Collator,
        samples: &[Sample],
        start_time: Instant,
    ) -> StepBatch {
        let work: Vec<_> =
            samples.iter().map(|sample| collator.estimate_work(sample.tree)).collect();
        let costs: Vec<_> = work.iter().map(|work| work.cost).collect();
        let shard = shard_batch(&costs, self.world_size).swap_remove(self.rank);
        let parts =
            split_micro_batches(&shard, &costs, self.max_micro_batch_cost, collator.is_padded());
        let collate = |part: &[usize]| CostedMicroBatch {
            micro_batch: collator
                .collate(&part.iter().map(|&index| samples[index]).collect::<Vec<_>>()),
            sentence_count: part.len(),
            cost: part.iter().map(|&index| costs[index]).sum(),
        };
        StepBatch {
            micro_batches: parts.into_iter().map(collate).collect(),
            embedding_indices: collator.get_embedding_indices(samples),
            sentence_count: samples.len(),
            span_count: work.iter().map(|work| work.spans).sum(),
            collate_time: start_time.elapsed(),
        }
    }
}
