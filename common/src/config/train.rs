//! The `train` section, and the defaults that depend on the corpus and the encoder.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::sections::{ABOVE_ZERO, AT_LEAST_ONE};
use super::{Config, Invalid, require};

/// The batch size for which the default learning rates were tuned.
const DEFAULT_BATCH_SIZE: usize = 64;
/// The default learning rates stop growing at this batch size, the largest that was measured.
const MAX_SCALED_BATCH_SIZE: usize = 512;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "indented keys such as `epochs: 12`")]
pub struct TrainConfig {
    pub epochs: Option<u32>,
    pub max_steps: Option<u64>,
    /// Sentences a step, over all ranks.
    pub batch_size: usize,
    pub learning_rate: Option<f64>,
    /// For the weights that come from a pretrained encoder.
    pub encoder_learning_rate: Option<f64>,
    pub weight_decay: Option<f64>,
    /// The share of the steps over which the learning rate rises.
    pub warmup: f64,
    pub clip_norm: f64,
    /// The maximum cost of a micro-batch. Unless given, a run derives it from its devices.
    pub piece_cost: Option<u64>,
    /// Whether a GPU replays the steps of models that can be captured.
    pub cuda_graphs: bool,
    pub device: DeviceChoice,
    pub precision: PrecisionChoice,
    pub threads: Threads,
    pub init_from: Option<PathBuf>,
}

impl Default for TrainConfig {
    fn default() -> Self {
        Self {
            epochs: None,
            max_steps: None,
            batch_size: DEFAULT_BATCH_SIZE,
            learning_rate: None,
            encoder_learning_rate: None,
            weight_decay: None,
            warmup: 0.06,
            clip_norm: 2.0,
            piece_cost: None,
            cuda_graphs: true,
            device: DeviceChoice::Auto,
            precision: PrecisionChoice::Auto,
            threads: Threads::Auto,
            init_from: None,
        }
    }
}

impl TrainConfig {
    pub(super) fn validate(&self) -> Result<(), Invalid> {
        require(self.epochs != Some(0), "train.epochs", AT_LEAST_ONE)?;
        require(self.max_steps != Some(0), "train.max_steps", AT_LEAST_ONE)?;
        require(self.batch_size > 0, "train.batch_size", AT_LEAST_ONE)?;
        require(self.piece_cost != Some(0), "train.piece_cost", AT_LEAST_ONE)?;
        let too_many = matches!(self.threads, Threads::Count(count) if count.get() > 1024);
        require(!too_many, "train.threads", "give `auto` or a count up to 1024")?;
        let positive = |number: f64| number > 0.0 && number.is_finite();
        let zero_or_more = |number: f64| number == 0.0 || positive(number);
        require(self.learning_rate.is_none_or(positive), "train.learning_rate", ABOVE_ZERO)?;
        require(positive(self.clip_norm), "train.clip_norm", ABOVE_ZERO)?;
        let remedy = "give a number of 0 or more";
        let rate = self.encoder_learning_rate;
        require(rate.is_none_or(zero_or_more), "train.encoder_learning_rate", remedy)?;
        require(self.weight_decay.is_none_or(zero_or_more), "train.weight_decay", remedy)?;
        let remedy = "give a share of the steps from 0 to 1, such as 0.06";
        require((0.0..=1.0).contains(&self.warmup), "train.warmup", remedy)?;
        let named = self.init_from.as_ref().is_none_or(|path| !path.as_os_str().is_empty());
        require(named, "train.init_from", "the path is empty; name a model folder")
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DeviceChoice {
    Auto,
    Cpu,
    Cuda,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PrecisionChoice {
    Auto,
    Bf16,
    Fp32,
}

/// Threads for each rank.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase", expecting = "give `auto` or a count of 1 or more")]
pub enum Threads {
    Auto,
    #[serde(untagged)]
    Count(NonZeroUsize),
}

/// The settings that a config may leave to the size of the corpus and the kind of encoder.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Recipe {
    pub steps_per_epoch: u64,
    /// The step at which the run ends, unless it stops early.
    pub last_step: u64,
    pub learning_rate: f64,
    pub encoder_learning_rate: f64,
    pub weight_decay: f64,
    pub eval_every_steps: u64,
}

/// With Adam, a larger batch loses less accuracy if the rate grows with the square root of its size.
fn compute_learning_rate_scale(batch_size: usize) -> f64 {
    let batch_size = batch_size.clamp(DEFAULT_BATCH_SIZE, MAX_SCALED_BATCH_SIZE);
    (batch_size as f64 / DEFAULT_BATCH_SIZE as f64).sqrt()
}

impl Config {
    /// What this config means for a training corpus of `rows` examples.
    pub fn recipe(&self, rows: usize) -> Recipe {
        let train = &self.train;
        let steps_per_epoch = rows.div_ceil(train.batch_size).max(1) as u64;
        let epochs_for = |steps: u64| steps.div_ceil(steps_per_epoch);
        let pretrained = self.model.encoder.pretrained.is_some();
        let (epochs, fewest_steps, learning_rate, weight_decay) =
            if pretrained { (6, 600, 1e-3, 0.01) } else { (24, 1200, 3e-3, 0.05) };
        let last_step = match (train.epochs, train.max_steps) {
            (Some(epochs), max_steps) => {
                steps_per_epoch.saturating_mul(epochs.into()).min(max_steps.unwrap_or(u64::MAX))
            }
            (None, Some(max_steps)) => max_steps,
            (None, None) => steps_per_epoch * epochs_for(fewest_steps).clamp(epochs, 200),
        };
        let scale = compute_learning_rate_scale(train.batch_size.min(rows));
        Recipe {
            steps_per_epoch,
            last_step,
            learning_rate: train.learning_rate.unwrap_or(scale * learning_rate),
            encoder_learning_rate: train.encoder_learning_rate.unwrap_or(scale * 8e-5),
            weight_decay: train.weight_decay.unwrap_or(weight_decay),
            eval_every_steps: self.eval.every_steps.unwrap_or(steps_per_epoch * epochs_for(100)),
        }
    }

    /// This config with what [`Config::recipe`] chooses written out.
    pub fn resolved(&self, rows: usize) -> Self {
        let recipe = self.recipe(rows);
        let mut config = self.clone();
        if config.train.max_steps.is_none() {
            let epochs = (recipe.last_step / recipe.steps_per_epoch) as u32;
            config.train.epochs.get_or_insert(epochs);
        }
        config.train.learning_rate = Some(recipe.learning_rate);
        config.train.encoder_learning_rate = Some(recipe.encoder_learning_rate);
        config.train.weight_decay = Some(recipe.weight_decay);
        config.eval.every_steps = Some(recipe.eval_every_steps);
        config
    }
}
