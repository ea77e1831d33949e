//! The end of a command: the last checkpoint, the test score and `summary.json`.

use std::fs;

use espalier_common::config::{Config, Recipe};
use espalier_common::metrics::Scores;
use espalier_model::Parser;
use serde::{Deserialize, Serialize};

use super::Chief;
use super::standing::{Best, EarlyStop};
use crate::error::{Error, Result};
use crate::logs::{note, report};
use crate::run_folder::{BEST, RunFolder, SUMMARY, write_json};
use crate::train::Outcome;
use crate::trainer::Trainer;

/// Only a finished run has one.
#[derive(Serialize, Deserialize)]
struct Summary {
    steps: u64,
    ranks: usize,
    parameters: usize,
    seconds: f64,
    sentences_per_second: f64,
    collated_sentences_per_second: Option<f64>,
    #[serde(default)]
    cuda_graph_replays: u64,
    resumed_from: Vec<u64>,
    skipped_steps: u64,
    early_stop: Option<EarlyStop>,
    best: Best,
    test: Option<Scores>,
}

impl Chief {
    pub fn close(mut self, outcome: Outcome, trainer: &Trainer) -> Result<()> {
        self.tally.stop_clock();
        self.logs.progress().clear();
        self.save(trainer, Some(outcome))?;
        self.checkpoints.flush()?;
        let steps = trainer.state.step;
        if outcome == Outcome::Stopped {
            note(format!("Stopped and saved at step {steps}; the same command resumes the run"));
            return Ok(());
        }
        let test = (!self.test.is_empty()).then(|| self.score_test()).transpose()?;
        let summary = Summary {
            steps,
            ranks: trainer.world.size(),
            parameters: trainer.model.parameters().element_count(),
            seconds: self.clock.seconds(),
            sentences_per_second: self.tally.sums.sentences as f64 / self.tally.sums.seconds,
            collated_sentences_per_second: self.tally.compute_collation_speed(),
            cuda_graph_replays: trainer.get_replay_count(),
            resumed_from: self.folder.resumed_from().to_vec(),
            skipped_steps: self.tally.sums.skipped_steps,
            early_stop: self.standing.early_stop,
            best: self.standing.best.expect("a run ends with a verdict"),
            test,
        };
        write_json(&self.folder.path(SUMMARY), &summary)?;
        let Summary { seconds, sentences_per_second: speed, .. } = summary;
        let ending =
            if summary.early_stop.is_some() { "Out of patience after" } else { "Finished" };
        report(format!("{ending} {steps} steps in {seconds:.1} s, at {speed:.0} sentences/s"));
        summary.report_best(&self.folder);
        Ok(())
    }

    fn score_test(&self) -> Result<Scores> {
        let parser = Parser::load(&self.folder.path(BEST), self.compute);
        Ok(parser.map_err(|error| Error::Failed(error.to_string()))?.evaluate(&self.test))
    }
}

impl Summary {
    fn report_best(&self, folder: &RunFolder) {
        let Best { step, dev } = &self.best;
        let test =
            self.test.as_ref().map(|test| format!(", {:.2} on test", 100.0 * test.exact_match));
        report(format!(
            "The best model, from step {step}, is {}: exact match {:.2} on dev{}",
            folder.path(BEST).display(),
            100.0 * dev.exact_match,
            test.unwrap_or_default(),
        ));
    }
}

/// Whether the folder's run has finished and `config` asks for no more. If so, it says so.
pub fn report_if_finished(folder: &RunFolder, config: &Config, recipe: &Recipe) -> bool {
    let json = fs::read(folder.path(SUMMARY)).unwrap_or_default();
    let Ok(summary) = serde_json::from_slice::<Summary>(&json) else { return false };
    let stays_stopped = |stop: EarlyStop| stop.holds(config.eval.patience, recipe.last_step);
    let ended = summary.steps >= recipe.last_step || summary.early_stop.is_some_and(stays_stopped);
    // A resume brings back a best model that was deleted.
    let finished = ended && folder.path(BEST).exists();
    if finished {
        let limited_by_steps = config.train.max_steps == Some(recipe.last_step);
        let limit = if limited_by_steps { "train.max_steps" } else { "train.epochs" };
        let steps = summary.steps;
        report(format!(
            "This run has already finished, at step {steps}; raise {limit} to continue it"
        ));
        summary.report_best(folder);
    }
    finished
}
