//! Rank 0's further duties: evaluation, the choice of the best model, checkpoints and logs.
//!
//! Slow work runs on other threads. The chief never blocks on it, but has the ranks wait, so that
//! they go on hearing signals and each other. How long it takes changes no result.

mod evaluator;
mod save;
mod standing;
mod summary;
mod tally;

use std::time::{Duration, Instant};

use espalier_common::corpus::Corpus;
use espalier_model::{Compute, Snapshot};

use self::evaluator::{Evaluator, Verdict};
use self::standing::Standing;
pub use self::summary::report_if_finished;
use self::tally::Tally;
use crate::error::Result;
use crate::logs::{Evaluation, Logs, Record};
use crate::run_folder::{Checkpoints, RunFolder};
use crate::trainer::{Step, Trainer};

/// A verdict takes effect this many steps after its snapshot, or at the next snapshot if sooner.
const VERDICT_DELAY: u64 = 100;

/// What the ranks are to do next.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ruling {
    Step,
    Wait,
    Finish,
}

pub struct Chief {
    folder: RunFolder,
    checkpoints: Checkpoints,
    evaluator: Evaluator,
    logs: Logs,
    standing: Standing,
    tally: Tally,
    test: Vec<Corpus>,
    compute: Compute,
    /// Whether training goes on during an evaluation.
    overlaps: bool,
    clock: Clock,
    /// The step and the time of the last checkpoint, or of the start.
    saved: (u64, Instant),
    /// Whether `last/` holds the model of the run's last step.
    concluded: bool,
}

struct Clock {
    began: Instant,
    /// What the run had taken before this command.
    earlier_seconds: f64,
    limit: Option<Duration>,
    has_stepped: bool,
}

impl Clock {
    fn seconds(&self) -> f64 {
        self.earlier_seconds + self.began.elapsed().as_secs_f64()
    }
}

impl Chief {
    /// Every command takes a step, so a run gets to its end however short the limit.
    pub fn is_out_of_time(&self) -> bool {
        let Clock { began, limit, has_stepped, .. } = self.clock;
        has_stepped && limit.is_some_and(|limit| began.elapsed() >= limit)
    }

    pub fn observe(&mut self, step: Step) {
        self.clock.has_stepped = true;
        self.tally.add(step);
        self.logs.progress().advance();
    }

    /// Does what is due after the trainer's last step. It may be called again for the same step.
    pub fn review(&mut self, trainer: &Trainer) -> Result<Ruling> {
        let step = trainer.state.step;
        let logs = step.is_multiple_of(trainer.config.log.every_steps) || self.is_ending(trainer);
        // A GPU's queue is drained before any pause, so that its work counts as training time.
        let pauses =
            step.is_multiple_of(trainer.recipe.eval_every_steps) || self.checkpoint_is_due(trainer);
        if logs || pauses || self.tally.is_behind() {
            self.tally.read()?;
        }
        self.tally.stop_clock();
        if logs && let Some(line) = self.tally.close_window(trainer, self.clock.seconds()) {
            self.logs.add(Record::Training(line))?;
        }
        let ruling = self.evaluate_and_save(trainer)?;
        if ruling == Ruling::Step {
            self.tally.start_clock();
        }
        Ok(ruling)
    }

    fn evaluate_and_save(&mut self, trainer: &Trainer) -> Result<Ruling> {
        let (step, every) = (trainer.state.step, trainer.recipe.eval_every_steps);
        // A checkpoint copies `best/`, which a verdict may replace.
        let is_writing = self.checkpoints.is_writing()?;
        if !is_writing && let Some(verdict) = self.evaluator.verdict()? {
            self.accept(verdict, trainer)?;
        }
        let verdict_is_due = step == self.standing.snapshot_step + every.min(VERDICT_DELAY);
        let needs_verdict = verdict_is_due || self.is_ending(trainer) || !self.overlaps;
        if self.evaluator.is_pending() && needs_verdict {
            return Ok(Ruling::Wait);
        }
        if verdict_is_due {
            self.standing.stop_if_stale(trainer.config.eval.patience, trainer.recipe.last_step);
        }

        let is_ending = self.is_ending(trainer);
        if is_ending && self.concluded {
            return Ok(Ruling::Finish);
        }
        if is_ending || (step.is_multiple_of(every) && step > self.standing.snapshot_step) {
            self.standing.snapshot_step = step;
            self.start_evaluation(trainer.model.take_snapshot(), is_ending);
            return Ok(Ruling::Wait);
        }

        if self.checkpoint_is_due(trainer) {
            if is_writing {
                return Ok(Ruling::Wait);
            }
            self.save(trainer, None)?;
        }
        Ok(Ruling::Step)
    }

    fn is_ending(&self, trainer: &Trainer) -> bool {
        trainer.state.step >= trainer.recipe.last_step || self.standing.early_stop.is_some()
    }

    fn start_evaluation(&mut self, snapshot: Snapshot, is_last: bool) {
        self.evaluator.start(snapshot, self.standing.best_exact_match(), is_last);
    }

    fn accept(&mut self, verdict: Verdict, trainer: &Trainer) -> Result<()> {
        let Verdict { scores, samples, best, last } = verdict;
        self.concluded = last.is_some();
        best.into_iter().chain(last).try_for_each(|folder| folder.publish())?;
        let step = self.standing.snapshot_step;
        if !self.standing.judge(&scores) {
            return Ok(());
        }
        let epoch = step.div_ceil(trainer.recipe.steps_per_epoch);
        let is_best = self.standing.best.as_ref().is_some_and(|best| best.step == step);
        let line = Evaluation { step, epoch, seconds: self.clock.seconds(), is_best, dev: scores };
        self.logs.add(Record::Evaluation(line, samples))
    }

    fn checkpoint_is_due(&self, trainer: &Trainer) -> bool {
        let (config, step) = (&trainer.config.checkpoint, trainer.state.step);
        let (saved_step, saved_at) = self.saved;
        let by_steps = config.every_steps.is_some_and(|every| step.is_multiple_of(every));
        let by_time = saved_at.elapsed().as_secs_f64() >= 60.0 * config.every_minutes;
        step > saved_step && (by_steps || by_time)
    }
}
