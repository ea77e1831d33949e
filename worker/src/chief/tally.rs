//! Adds steps up into log lines. Their figures are read from the device many steps at a time.

use std::mem;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use tch::Tensor;

use crate::error::{Error, Result};
use crate::logs::{Training, warn};
use crate::trainer::{Step, Trainer};

const MOST_UNREAD: usize = 20;
/// So many skipped steps in a row end the job.
const MOST_SKIPPED: u64 = 20;

pub struct Tally {
    pub sums: Sums,
    unread: Vec<Step>,
    /// Runs only while training does.
    clock: Option<Instant>,
    /// These two cover this command only.
    collated_sentence_count: usize,
    collate_time: Duration,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Sums {
    pub sentences: u64,
    pub seconds: f64,
    pub skipped_steps: u64,
    skipped_in_a_row: u64,
    window: Window,
}

/// The steps since the last log line.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
struct Window {
    steps: u64,
    skipped_steps: u64,
    sentences: u64,
    spans: u64,
    seconds: f64,
    waited_seconds: f64,
    learning_rate: f64,
    /// These leave the skipped steps out.
    losses: Vec<f64>,
    norms: f64,
    learned_sentences: u64,
}

impl Tally {
    pub fn new(sums: Sums) -> Self {
        Self {
            sums,
            unread: Vec::new(),
            clock: None,
            collated_sentence_count: 0,
            collate_time: Duration::ZERO,
        }
    }

    pub fn start_clock(&mut self) {
        self.clock = Some(Instant::now());
    }

    pub fn stop_clock(&mut self) {
        let seconds = self.clock.take().map_or(0.0, |began| began.elapsed().as_secs_f64());
        self.sums.seconds += seconds;
        self.sums.window.seconds += seconds;
    }

    pub fn add(&mut self, step: Step) {
        self.collated_sentence_count += step.sentence_count;
        self.collate_time += step.collate_time;
        self.unread.push(step);
    }

    /// The sentences a second that the data loader could supply, or `None` before the first step.
    pub fn compute_collation_speed(&self) -> Option<f64> {
        let speed = self.collated_sentence_count as f64 / self.collate_time.as_secs_f64();
        speed.is_finite().then_some(speed)
    }

    pub fn is_behind(&self) -> bool {
        self.unread.len() >= MOST_UNREAD
    }

    /// Waits for the device. Fails if training has diverged.
    pub fn read(&mut self) -> Result<()> {
        let steps = mem::take(&mut self.unread);
        let Some(first) = steps.first() else { return Ok(()) };
        let figures: Vec<_> = steps.iter().map(|step| &step.metrics).collect();
        let figures = Vec::<f32>::try_from(Tensor::cat(&figures, 0)).expect("they are flat");
        let rows = figures.chunks(first.metrics.numel());
        steps.iter().zip(rows).try_for_each(|(step, figures)| self.sums.add(step, figures))
    }

    /// The line for the steps that were read since the last one, if there were any.
    pub fn close_window(&mut self, trainer: &Trainer, seconds: f64) -> Option<Training> {
        let window = mem::take(&mut self.sums.window);
        let step = trainer.state.step;
        let mean = |sum: f64, count: u64| (count > 0).then(|| sum / count as f64);
        let per_sentence = |sum| mean(sum, window.learned_sentences);
        let terms = trainer.model.loss_names().iter().zip(&window.losses);
        (window.steps > 0).then(|| Training {
            step,
            epoch: step.div_ceil(trainer.recipe.steps_per_epoch),
            loss: per_sentence(window.losses.iter().sum()),
            losses: terms.map(|(name, &sum)| (name.to_string(), per_sentence(sum))).collect(),
            grad_norm: mean(window.norms, window.steps - window.skipped_steps),
            learning_rate: window.learning_rate,
            sentences: window.sentences,
            skipped_steps: window.skipped_steps,
            seconds,
            sentences_per_second: window.sentences as f64 / window.seconds,
            spans_per_second: window.spans as f64 / window.seconds,
            all_reduce_ms: 1e3 * window.waited_seconds / window.steps as f64,
        })
    }
}

impl Sums {
    fn add(&mut self, step: &Step, figures: &[f32]) -> Result<()> {
        let (&norm, losses) = figures.split_last().expect("the norm comes last");
        let (window, sentences) = (&mut self.window, step.sentence_count as u64);
        self.sentences += sentences;
        window.steps += 1;
        window.sentences += sentences;
        window.spans += step.span_count;
        window.waited_seconds += step.all_reduce_time.as_secs_f64();
        window.learning_rate = step.learning_rate;
        window.losses.resize(losses.len(), 0.0);
        if !norm.is_finite() {
            window.skipped_steps += 1;
            return self.skip();
        }
        self.skipped_in_a_row = 0;
        window.norms += f64::from(norm);
        if losses.iter().all(|loss| loss.is_finite()) {
            window.losses.iter_mut().zip(losses).for_each(|(sum, &loss)| *sum += f64::from(loss));
            window.learned_sentences += sentences;
        }
        Ok(())
    }

    fn skip(&mut self) -> Result<()> {
        self.skipped_steps += 1;
        self.skipped_in_a_row += 1;
        if self.skipped_steps == 1 {
            warn(
                "a step's gradient was not finite; all ranks skip such steps, and the log counts them",
            );
        }
        if self.skipped_in_a_row < MOST_SKIPPED {
            return Ok(());
        }
        Err(Error::Failed(format!(
            "training has diverged: the gradient was not finite for {MOST_SKIPPED} steps in a row; \
             lower train.learning_rate and train in another run.dir"
        )))
    }
}
