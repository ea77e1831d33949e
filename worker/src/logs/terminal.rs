//! A progress bar on a terminal, and plain lines anywhere else.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};

use console::Term;
use indicatif::{FormattedDuration, ProgressBar, ProgressDrawTarget, ProgressStyle};

use super::{Evaluation, Record, Training};

/// Prints a result. Here and below, a terminal or a pipe that has gone must not end the run.
pub fn report(message: impl Display) {
    let _ = io::stdout().write_all(format!("{message}\n").as_bytes());
}

pub fn note(message: impl Display) {
    let _ = io::stderr().write_all(format!("{message}\n").as_bytes());
}

pub fn warn(message: impl Display) {
    note(format_args!("warning: {message}"));
}

pub struct Progress {
    bar: ProgressBar,
}

impl Progress {
    pub fn new(step: u64, last_step: u64) -> Self {
        let style = ProgressStyle::with_template("{wide_bar} {pos}/{len}  {msg}  {eta} left");
        let bar = ProgressBar::with_draw_target(Some(last_step), terminal());
        bar.set_style(style.expect("the template is valid"));
        bar.set_position(step);
        bar.reset_eta();
        Self { bar }
    }

    pub fn advance(&self) {
        self.bar.inc(1);
    }

    pub fn clear(&self) {
        self.bar.finish_and_clear();
    }

    pub(super) fn show(&self, record: &Record) {
        match record {
            Record::Training(line) => self.show_training(line),
            Record::Evaluation(line, _) => self.show_evaluation(line),
        }
    }

    fn show_training(&self, line: &Training) {
        let Training { step, epoch, sentences_per_second: speed, .. } = line;
        let loss = line.loss.unwrap_or(f64::NAN);
        let figures = format!("epoch {epoch}  loss {loss:.4}  {speed:.0} sentences/s");
        if self.bar.is_hidden() {
            let steps = self.bar.length().unwrap_or_default();
            note(format!(
                "step {step}/{steps}  {figures}  {} left",
                FormattedDuration(self.bar.eta())
            ));
        } else {
            self.bar.set_message(figures);
        }
    }

    fn show_evaluation(&self, line: &Evaluation) {
        let text = format!(
            "step {}  epoch {}  dev exact match {:.2}  bracket F1 {:.2}{}",
            line.step,
            line.epoch,
            100.0 * line.dev.exact_match,
            100.0 * line.dev.bracket_f1,
            if line.is_best { "  best" } else { "" },
        );
        if self.bar.is_hidden() { note(text) } else { self.bar.println(text) }
    }
}

/// Under `mpirun`, stderr is never a terminal and stdout always is, with no width if it is piped.
fn terminal() -> ProgressDrawTarget {
    if io::stderr().is_terminal() {
        ProgressDrawTarget::stderr_with_hz(5)
    } else if std::env::var_os("OMPI_COMM_WORLD_SIZE").is_some()
        && Term::stdout().size_checked().is_some()
    {
        ProgressDrawTarget::stdout_with_hz(5)
    } else {
        ProgressDrawTarget::hidden()
    }
}
