//! A model in training.

use std::path::Path;
use std::sync::Arc;

use espalier_common::config::ModelConfig;
use espalier_common::corpus::{Corpus, Example};
use espalier_common::text::Tokenizer;
use espalier_torch_ext::{Compute, FlatParameters, ParameterRegistry, check_allocation};
use tch::Tensor;

use crate::blueprint::Blueprint;
use crate::encoder::Inputs;
use crate::head::Outputs;
use crate::network::{self, Network};
use crate::{Collator, MicroBatch, ModelError, Origin, Parser, folder};

/// The weight, its gradient, its two moments and the snapshot that is evaluated, all in fp32, and the
/// packed or working copies that the layers read.
const TRAINING_BYTES_PER_PARAMETER: u64 = 24;

pub struct Model {
    blueprint: Arc<Blueprint>,
    pub(crate) network: Network,
    parameters: FlatParameters,
    compute: Compute,
}

/// A model's weights at one step, which another thread can turn into a [`Parser`].
pub struct Snapshot {
    blueprint: Arc<Blueprint>,
    compute: Compute,
    /// Laid out as [`FlatParameters::values`] is.
    pub values: Tensor,
}

impl Snapshot {
    /// Shares the values.
    pub fn shallow_clone(&self) -> Self {
        Self { blueprint: self.blueprint.clone(), values: self.values.shallow_clone(), ..*self }
    }

    pub fn into_parser(self) -> Parser {
        let parser = Parser::new(self.blueprint, self.compute, Some(self.values));
        parser.parameters.refresh_working_weights();
        parser
    }
}

impl Model {
    /// A new model for `examples`, or the one saved in `init_from` with their new words and labels.
    pub fn for_training(
        config: &ModelConfig,
        examples: &[Example],
        init_from: Option<&Path>,
        seed: u64,
        compute: Compute,
    ) -> Result<Self, ModelError> {
        let (mut blueprint, start) = match init_from {
            Some(dir) => (Origin::read(config, dir)?.0, Some(folder::weights(dir)?)),
            None => {
                let (inputs, weights) = Inputs::new(&config.encoder, examples)?;
                let weights = weights.map(|it| it.under_each(network::prefixes(config.ensemble)));
                let (tokenizer, outputs) = (Tokenizer::Whitespace, Outputs::none(config.kind));
                (Blueprint { config: config.clone(), tokenizer, outputs, inputs }, weights)
            }
        };
        blueprint.tokenizer = Tokenizer::for_corpus(examples).keeping_words_of(blueprint.tokenizer);
        blueprint.outputs.extend(examples.iter().map(|example| &example.tree));
        blueprint.outputs.check_labels(examples)?;
        blueprint.inputs.extend(examples, &blueprint.config.encoder);

        let registry = ParameterRegistry::for_training(compute, seed);
        let network = Network::new(&blueprint, &registry);
        check_model_size(&blueprint.config, registry.element_count(), compute)?;
        let parameters = registry.allocate(None);
        start.map_or(Ok(()), |weights| weights.start(&parameters))?;
        parameters.refresh_working_weights();
        Ok(Self { blueprint: Arc::new(blueprint), network, parameters, compute })
    }

    /// Refuses a training corpus that a model of this config cannot learn.
    pub fn check(config: &ModelConfig, corpus: &Corpus) -> Result<(), ModelError> {
        Outputs::none(config.kind).check(corpus)
    }

    /// What in `corpus` this model can never get right.
    pub fn warnings(&self, corpus: &Corpus) -> Vec<String> {
        self.blueprint.outputs.warnings(corpus)
    }

    pub fn create_collator(&self) -> Collator {
        Collator::new(self.blueprint.clone(), self.parameters.is_padded())
    }

    pub fn loss_names(&self) -> &'static [&'static str] {
        self.network.members[0].head.loss_names()
    }

    /// Whether [`Self::compute_losses`] on a padded batch depends on the host through its shape alone,
    /// so that a CUDA graph can replay it.
    pub fn is_capturable(&self) -> bool {
        self.network.members[0].head.is_capturable()
    }

    /// One value for each of [`Self::loss_names`], summed over the samples. `indices` is the upload of
    /// [`MicroBatch::indices`].
    pub fn compute_losses(&self, micro_batch: &MicroBatch, indices: &Tensor) -> Tensor {
        self.network.compute_losses(micro_batch, indices)
    }

    pub fn parameters(&self) -> &FlatParameters {
        &self.parameters
    }

    /// Copies the current weights.
    pub fn take_snapshot(&self) -> Snapshot {
        Snapshot {
            blueprint: self.blueprint.clone(),
            compute: self.compute,
            values: self.parameters.values().copy(),
        }
    }
}

fn check_model_size(
    config: &ModelConfig,
    parameter_count: usize,
    compute: Compute,
) -> Result<(), ModelError> {
    let bytes = parameter_count as u64 * TRAINING_BYTES_PER_PARAMETER;
    check_allocation(compute.device, bytes).map_err(|error| {
        let message = format!(
            "training {:.1}M parameters needs {:.2} GB, and {error}; choose a smaller model with this key, or free memory",
            parameter_count as f64 / 1e6,
            bytes as f64 / 1e9,
        );
        ModelError::in_setting(config.find_largest_size_key(), message)
    })
}
