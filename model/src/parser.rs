//! A model whose weights no longer change.

use std::cell::RefCell;
use std::iter::zip;
use std::path::Path;
use std::sync::Arc;

use espalier_common::config::ModelKind;
use espalier_common::corpus::Corpus;
use espalier_common::metrics::{Comparison, Pair, Scores};
use espalier_common::sampler::split_micro_batches;
use espalier_common::text::Tokenizer;
use espalier_common::tree::Tree;
use espalier_torch_ext::{
    Compute, FlatParameters, IndexBuffer, OutOfMemory, ParameterRegistry, catch_out_of_memory,
};
use tch::Tensor;

use crate::blueprint::Blueprint;
use crate::confidence::Calibration;
use crate::head::Prediction;
use crate::network::Network;
use crate::{Collator, ModelError, folder};

/// The most [`Work::cost`](crate::Work) of one forward pass. A CPU is fastest while a pass stays in
/// its cache, and a GPU on few large ones.
const CPU_PASS: u64 = 16_000;
const GPU_PASS: u64 = 400_000;

pub struct Parser {
    blueprint: Arc<Blueprint>,
    collator: RefCell<Collator>,
    network: Network,
    pub(crate) parameters: FlatParameters,
    calibration: Calibration,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Parse {
    pub tree: Tree,
    /// The chance that the tree is exactly right, on text like the dev set's.
    pub confidence: f32,
}

impl Parser {
    /// Opens a model folder.
    pub fn load(dir: &Path, compute: Compute) -> Result<Self, ModelError> {
        let (blueprint, calibration) = folder::describe(dir)?;
        catch_out_of_memory(compute.device, || {
            let parser = Self { calibration, ..Self::new(Arc::new(blueprint), compute, None) };
            folder::weights(dir)?.restore(&parser.parameters)?;
            parser.parameters.refresh_working_weights();
            Ok(parser)
        })?
    }

    /// Without `values`, the caller must load the weights.
    pub(crate) fn new(blueprint: Arc<Blueprint>, compute: Compute, values: Option<Tensor>) -> Self {
        let registry = ParameterRegistry::for_inference(compute);
        let network = Network::new(&blueprint, &registry);
        let parameters = registry.allocate(values);
        let collator = Collator::new(blueprint.clone(), parameters.is_padded()).into();
        Self { blueprint, collator, network, parameters, calibration: Calibration::default() }
    }

    /// Writes a model folder.
    pub fn save(&self, dir: &Path) -> Result<(), ModelError> {
        folder::write(dir, &self.blueprint, self.calibration, &self.parameters)
    }

    /// Splits raw text as this model's corpus was split.
    pub fn tokenizer(&self) -> &Tokenizer {
        &self.blueprint.tokenizer
    }

    pub fn kind(&self) -> ModelKind {
        self.blueprint.config.kind
    }

    /// What in `corpus` this model can never get right.
    pub fn warnings(&self, corpus: &Corpus) -> Vec<String> {
        self.blueprint.outputs.warnings(corpus)
    }

    /// Up to `k` distinct trees for each sentence, best first. Only the span parser with CKY, or an
    /// ensemble, gives more than one. A sentence that fails
    /// [`check_words`](espalier_common::limits::check_words) gets none.
    ///
    /// # Panics
    /// If a sentence does not fit in memory even alone, as do [`Self::evaluate`] and [`Self::calibrate`].
    pub fn parse_words(&self, sentences: &[&[String]], k: usize) -> Vec<Vec<Parse>> {
        unwrap_all(self.try_parse_words(sentences, k))
    }

    /// Like [`Self::parse_words`], but a sentence that does not fit in memory fails alone.
    pub fn try_parse_words(
        &self,
        sentences: &[&[String]],
        k: usize,
    ) -> Vec<Result<Vec<Parse>, OutOfMemory>> {
        let parses = |predictions: Vec<Prediction>| {
            let beliefs: Vec<_> = predictions.iter().map(|it| it.log_probability).collect();
            zip(predictions, self.calibration.confidences(&beliefs))
                .map(|(Prediction { tree, .. }, confidence)| Parse { tree, confidence })
                .collect()
        };
        self.predict(sentences, k).into_iter().map(|result| result.map(parses)).collect()
    }

    pub fn evaluate(&self, corpora: &[Corpus]) -> Scores {
        self.examine(corpora).0
    }

    /// Evaluates, and fits confidence to the outcome.
    pub fn calibrate(&mut self, corpora: &[Corpus]) -> Scores {
        let (scores, outcomes) = self.examine(corpora);
        self.calibration = Calibration::fit(&outcomes);
        scores
    }

    /// The scores, and each prediction's log-probability with whether it is right.
    fn examine(&self, corpora: &[Corpus]) -> (Scores, Vec<(f32, bool)>) {
        let golds = || corpora.iter().flat_map(|corpus| &corpus.examples).map(|it| &it.tree);
        let sentences: Vec<_> = golds().map(|tree| tree.words.as_slice()).collect();
        let predictions = unwrap_all(self.predict(&sentences, 1));
        let best = || zip(golds(), predictions.iter().map(|ranked| ranked.first()));
        let pairs: Vec<Pair> = best().map(|(gold, it)| (gold, it.map(|it| &it.tree))).collect();
        let comparison = Comparison::of(&pairs);
        let outcomes = best().filter_map(|(gold, prediction)| {
            prediction.map(|it| (it.log_probability, comparison.matches(gold, &it.tree)))
        });
        let skipped = corpora.iter().map(|corpus| corpus.skipped.len()).sum();
        (Scores::new(pairs.iter().copied(), skipped), outcomes.collect())
    }

    /// A pass that runs out of memory is retried at half its cost.
    fn predict(
        &self,
        sentences: &[&[String]],
        k: usize,
    ) -> Vec<Result<Vec<Prediction>, OutOfMemory>> {
        let is_parsable = |&index: &usize| {
            k > 0 && espalier_common::limits::check_words(sentences[index].len()).is_ok()
        };
        let mut pending: Vec<_> = (0..sentences.len()).filter(is_parsable).collect();
        // Sentences of similar length need little padding, and end their recurrences together.
        pending.sort_by_key(|&index| sentences[index].len());
        let costs: Vec<_> = sentences
            .iter()
            .map(|words| self.collator.borrow().estimate_member_work(words).cost)
            .collect();
        let device = self.parameters.values().device();
        let mut max_cost = if device.is_cuda() { GPU_PASS } else { CPU_PASS };

        let mut results: Vec<_> = sentences.iter().map(|_| Ok(Vec::new())).collect();
        while !pending.is_empty() {
            let mut finished_count = 0;
            let mut failure = None;
            for pass in split_micro_batches(&pending, &costs, max_cost, self.parameters.is_padded())
            {
                let sentences: Vec<_> = pass.iter().map(|&index| sentences[index]).collect();
                match catch_out_of_memory(device, || self.run_pass(&sentences, k)) {
                    Ok(ranked) => {
                        zip(pass, ranked).for_each(|(&index, ranked)| results[index] = Ok(ranked))
                    }
                    Err(error) => {
                        let pass_cost: u64 = pass.iter().map(|&index| costs[index]).sum();
                        failure = Some((pass.len(), pass_cost, error));
                        break;
                    }
                }
                finished_count += pass.len();
            }
            pending.drain(..finished_count);
            match failure {
                Some((1, pass_cost, error)) => {
                    let too_large = pending.extract_if(.., |index| costs[*index] >= pass_cost);
                    too_large.for_each(|index| results[index] = Err(error.clone()));
                }
                Some((_, pass_cost, _)) => max_cost = pass_cost / 2,
                None => {}
            }
        }
        results
    }

    fn run_pass(&self, sentences: &[&[String]], k: usize) -> Vec<Vec<Prediction>> {
        let mut indices = IndexBuffer::default();
        let (inputs, positions) =
            self.collator.borrow_mut().collate_for_inference(sentences, &mut indices);
        let batch = indices.to_device(self.parameters.values().device());
        self.network.predict(sentences, &inputs, &positions, &batch, k)
    }
}

/// [`catch_out_of_memory`] catches this panic.
fn unwrap_all<T>(results: Vec<Result<T, OutOfMemory>>) -> Vec<T> {
    results.into_iter().map(|result| result.unwrap_or_else(|error| panic!("{error}"))).collect()
}
