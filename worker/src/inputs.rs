//! A run's corpora, read and checked.

use std::mem;
use std::path::PathBuf;

use espalier_common::config::Config;
use espalier_common::corpus::{Corpus, Example, ReadOptions};
use espalier_model::{Compute, Model};

use crate::error::Result;
use crate::logs::warn;

pub struct Inputs {
    pub train: Vec<Corpus>,
    pub dev: Vec<Corpus>,
    pub test: Vec<Corpus>,
}

impl Inputs {
    pub fn read(config: &Config) -> Result<Self> {
        let data = &config.data;
        let options = ReadOptions {
            skip_bad_rows: data.skip_bad_rows,
            tree_column: data.tree_column.clone(),
        };
        let read = |paths: &[PathBuf]| -> Result<Vec<Corpus>> {
            paths.iter().map(|path| Ok(Corpus::read(path, &options)?)).collect()
        };
        let inputs =
            Self { train: read(&data.train)?, dev: read(&data.dev)?, test: read(&data.test)? };
        inputs.train.iter().try_for_each(|corpus| Model::check(&config.model, corpus))?;
        Ok(inputs)
    }

    /// Each config key with its corpora.
    pub fn splits(&self) -> [(&'static str, &[Corpus]); 3] {
        [("data.train", &self.train), ("data.dev", &self.dev), ("data.test", &self.test)]
    }

    pub fn training_rows(&self) -> usize {
        rows(&self.train)
    }

    pub fn build_model(&self, config: &Config, compute: Compute) -> Result<Model> {
        let joined;
        let examples = match &self.train[..] {
            [only] => &only.examples,
            several => {
                joined = several.iter().flat_map(|corpus| &corpus.examples).cloned().collect();
                &joined
            }
        };
        let init_from = config.train.init_from.as_deref();
        Ok(Model::for_training(&config.model, examples, init_from, config.run.seed, compute)?)
    }

    pub fn print_warnings(&self, model: &Model) {
        for corpus in self.splits().into_iter().flat_map(|(_, corpora)| corpora) {
            corpus.skipped_warning().into_iter().chain(model.warnings(corpus)).for_each(warn);
        }
    }

    pub fn take_training_examples(&mut self) -> impl Iterator<Item = Example> + use<> {
        mem::take(&mut self.train).into_iter().flat_map(|corpus| corpus.examples)
    }
}

pub fn rows(corpora: &[Corpus]) -> usize {
    corpora.iter().map(|corpus| corpus.examples.len()).sum()
}
