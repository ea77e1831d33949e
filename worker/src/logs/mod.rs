//! What a person watches: `metrics.jsonl`, TensorBoard and the terminal.
//!
//! The first two are made from the history that a checkpoint holds, so after a resume they show
//! each step once.

mod record;
mod tensorboard;
mod terminal;

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

use espalier_common::config::{Config, Recipe};

pub use self::record::{Evaluation, Record, SampleParse, Training};
use self::tensorboard::TensorBoard;
use self::terminal::Progress;
pub use self::terminal::{note, report, warn};
use crate::error::{Error, Result};
use crate::run_folder::{METRICS, RunFolder, TENSORBOARD, write_file};

pub struct Logs {
    history: Vec<Record>,
    metrics: File,
    metrics_path: PathBuf,
    tensorboard: TensorBoard,
    progress: Progress,
}

impl Logs {
    /// Forgets whatever was logged after `history`, which reaches to `step`.
    pub fn open(
        folder: &RunFolder,
        config: &Config,
        recipe: &Recipe,
        step: u64,
        history: Vec<Record>,
    ) -> Result<Self> {
        let metrics_path = folder.path(METRICS);
        write_file(&metrics_path, history.iter().map(Record::line).collect::<String>().as_bytes())?;
        let metrics = File::options().append(true).open(&metrics_path);
        Ok(Self {
            metrics: metrics.map_err(Error::writing(&metrics_path))?,
            metrics_path,
            tensorboard: TensorBoard::open(&folder.path(TENSORBOARD), config, &history)?,
            progress: Progress::new(step, recipe.last_step),
            history,
        })
    }

    pub fn add(&mut self, record: Record) -> Result<()> {
        let written = self.metrics.write_all(record.line().as_bytes());
        written.map_err(Error::writing(&self.metrics_path))?;
        self.tensorboard.add(&record)?;
        self.progress.show(&record);
        self.history.push(record);
        Ok(())
    }

    pub fn history(&self) -> &[Record] {
        &self.history
    }

    pub fn progress(&self) -> &Progress {
        &self.progress
    }
}
