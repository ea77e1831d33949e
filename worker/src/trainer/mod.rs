//! What every rank does in a step: its shard of the batch, the all-reduce and the update.

mod data_loader;
mod graphs;
mod optimizer;
mod reducer;
mod schedule;

use std::time::Duration;

use espalier_common::config::{Config, Recipe};
use espalier_common::tree::Tree;
use espalier_model::{Compute, MicroBatch, Model, OutOfMemory};
use espalier_torch_ext::{AdamWState, DeviceBatch, catch_out_of_memory};
use serde::{Deserialize, Serialize};
use tch::{Kind, Tensor};

use self::data_loader::{CostedMicroBatch, DataLoader, LoaderConfig, StepBatch};
use self::graphs::{GraphRunner, Pass, Phase};
use self::optimizer::Optimizer;
use self::reducer::Reducer;
use self::schedule::Schedule;
use crate::error::abort_out_of_memory;
use crate::logs::warn;
use crate::world::World;

pub struct Trainer<'a> {
    pub world: &'a World,
    pub config: &'a Config,
    pub recipe: Recipe,
    pub model: &'a Model,
    pub state: TrainState,
    loader_config: LoaderConfig,
    /// Starts at the first step, when a resume has set `state`.
    loader: Option<DataLoader>,
    graphs: GraphRunner,
    reducer: Reducer<'a>,
    optimizer: Optimizer<'a>,
    /// Each loss, summed over this step's micro-batches.
    losses: Tensor,
    /// [`Step::metrics`] of the last update, at an address that a graph can write to.
    metrics: Tensor,
}

/// All that a trainer remembers besides its tensors.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TrainState {
    /// How many steps have been taken.
    pub step: u64,
    pub schedule: Schedule,
}

/// What one step did, over all ranks.
pub struct Step {
    /// Each of the model's losses summed over the batch, then the gradient norm. It stays on the
    /// device, so that the caller chooses when to wait for it.
    pub metrics: Tensor,
    pub learning_rate: f64,
    pub sentence_count: usize,
    pub span_count: u64,
    /// On this rank.
    pub all_reduce_time: Duration,
    pub collate_time: Duration,
}

impl<'a> Trainer<'a> {
    pub fn new(
        world: &'a World,
        config: &'a Config,
        recipe: Recipe,
        model: &'a Model,
        compute: Compute,
        trees: Vec<Tree>,
    ) -> Self {
        let (parameters, device) = (model.parameters(), compute.device);
        let optimizer = Optimizer::new(parameters, &config.train, &recipe);
        let reducer = Reducer::new(world, parameters, compute, config.cluster.bucket_megabytes);
        let loss_count = model.loss_names().len() as i64;
        Self {
            world,
            config,
            recipe,
            model,
            state: TrainState { step: 0, schedule: Schedule::new(recipe.last_step) },
            loader_config: LoaderConfig {
                trees: trees.into(),
                seed: config.run.seed,
                batch_size: config.train.batch_size,
                steps_per_epoch: recipe.steps_per_epoch,
                rank: world.rank(),
                world_size: world.size(),
                max_micro_batch_cost: config.train.piece_cost.expect("the config is resolved"),
            },
            loader: None,
            graphs: GraphRunner::new(
                device,
                device.is_cuda() && config.train.cuda_graphs && model.is_capturable(),
            ),
            reducer,
            optimizer,
            losses: Tensor::zeros([loss_count], (Kind::Float, device)),
            metrics: Tensor::zeros([loss_count + 1], (Kind::Float, device)),
        }
    }

    /// Every flat tensor that a step carries over to the next, by name.
    pub fn tensors(&self) -> [(&'static str, &Tensor); 3] {
        let AdamWState { values, exp_avg, exp_avg_sq } = &self.optimizer.state;
        [("weights", values), ("adam-mean", exp_avg), ("adam-variance", exp_avg_sq)]
    }

    /// Takes rank 0's state and tensors, so that no other rank needs to read the run directory.
    pub fn broadcast_state(&mut self) {
        self.state = self.world.gather(self.state.clone()).swap_remove(0);
        let are_moments_zero = self.state.step == 0;
        for (_, tensor) in self.tensors().into_iter().take(if are_moments_zero { 1 } else { 3 }) {
            if !self.world.is_first() {
                // `-0.0` is the additive identity, so the all-reduce copies rank 0's tensor bit for bit.
                let _ = tensor.detach().fill_(-0.0);
            }
            self.world.all_reduce(tensor);
        }
        self.world.wait();
        self.model.parameters().refresh_working_weights();
    }

    /// How many passes this command has replayed as CUDA graphs.
    pub fn get_replay_count(&self) -> u64 {
        self.graphs.replay_count
    }

    pub fn step(&mut self) -> Step {
        let batch = self.accumulate_gradients();
        let all_reduce_time = self.reducer.all_reduce(&batch.embedding_indices, &self.losses);
        self.state.step += 1;
        let learning_rate_fraction =
            self.state.schedule.rate(self.state.step, self.config.train.warmup);
        self.update_weights(learning_rate_fraction, &batch.embedding_indices);
        Step {
            metrics: self.metrics.copy(),
            learning_rate: learning_rate_fraction * self.recipe.learning_rate,
            sentence_count: batch.sentence_count,
            span_count: batch.span_count,
            all_reduce_time,
            collate_time: batch.collate_time,
        }
    }

    /// Runs this rank's shard of the next batch. If a micro-batch runs out of memory, it starts the
    /// shard again with smaller ones, of which the other ranks need not know.
    fn accumulate_gradients(&mut self) -> StepBatch {
        let (device, mut first_error) = (self.losses.device(), None);
        loop {
            let steps = self.state.step..self.recipe.last_step;
            let start_loader = || {
                DataLoader::start(self.loader_config.clone(), self.model.create_collator(), steps)
            };
            let batch = self.loader.get_or_insert_with(start_loader).receive_batch();
            let failure = batch.micro_batches.iter().enumerate().find_map(|(index, costed)| {
                let run = || self.run_micro_batch(&costed.micro_batch, index == 0);
                catch_out_of_memory(device, run).err().map(|error| (costed, error))
            });
            let Some((costed, error)) = failure else {
                if let Some(error) = first_error {
                    let cost = self.loader_config.max_micro_batch_cost;
                    warn(format!(
                        "{error}; continuing with smaller micro-batches, as with train.piece_cost: {cost}"
                    ));
                }
                return batch;
            };
            self.recover_from(&error, costed);
            if costed.sentence_count > 1 {
                first_error.get_or_insert(error);
            }
        }
    }

    fn run_micro_batch(&mut self, micro_batch: &MicroBatch, is_first: bool) {
        let parameters = self.model.parameters();
        let body = |indices: &Tensor| {
            let losses = self.model.compute_losses(micro_batch, indices);
            parameters.backward(&losses);
            let _ = self.losses.detach().g_add_(&losses.detach());
        };
        let seed = parameters.is_padded().then(|| micro_batch.get_generator_seed());
        let pass = Pass {
            phase: Phase::ForwardBackward,
            indices: &micro_batch.indices,
            seed,
            body: &body,
        };
        self.graphs.run(pass, is_first.then_some([&self.losses, parameters.gradients()]));
    }

    /// Discards the step's partial sums, and lowers the memory that the next attempt needs.
    fn recover_from(&mut self, error: &OutOfMemory, failed: &CostedMicroBatch) {
        self.graphs.release_memory();
        if failed.sentence_count > 1 {
            self.loader_config.max_micro_batch_cost = failed.cost / 2;
        } else if self.graphs.uses_graphs() {
            self.graphs.disable_graphs(error);
        } else {
            abort_out_of_memory(self.world, self.config, error);
        }
        self.loader = None;
        for sum in [&self.losses, self.model.parameters().gradients()] {
            let _ = sum.detach().zero_();
        }
    }

    fn update_weights(&mut self, learning_rate_fraction: f64, embedding_indices: &[usize]) {
        let update =
            self.optimizer.collate(self.state.step, learning_rate_fraction, embedding_indices);
        let body = |indices: &Tensor| {
            let norm = self.optimizer.step(&update, &DeviceBatch::new(indices.shallow_clone()));
            let _ = Tensor::cat_out(&self.metrics, &[&self.losses, &norm.view(1)], 0);
            let _ = self.losses.detach().zero_();
        };
        self.graphs.run(
            Pass { phase: Phase::Update, indices: &update.indices, seed: None, body: &body },
            None,
        );
    }
}
