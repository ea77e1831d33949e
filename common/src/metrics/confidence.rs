//! Whether confidence can be acted on: is it honest, does it single out the wrong parses, and where to cut.

use std::fmt;

use serde::Serialize;

use super::share;

const BINS: usize = 10;
const THRESHOLDS: [f64; 12] = [0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99];

/// How sure a model was of a parse, and whether it was an exact match.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Outcome {
    pub confidence: f64,
    pub right: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Reliability {
    /// The mean gap between confidence and accuracy, over ten bins of equal width.
    pub calibration_error: f64,
    /// The chance that a right parse has a higher confidence than a wrong one. It needs one of each.
    pub auroc: Option<f64>,
    pub coverage: Vec<Coverage>,
}

/// What comes of acting only on parses whose confidence is at least `threshold`.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct Coverage {
    pub threshold: f64,
    /// The share of examples that are acted on.
    pub coverage: f64,
    /// Exact match among those, if there are any.
    pub accuracy: Option<f64>,
}

impl Reliability {
    /// The `skipped` rows were never parsed. They count against coverage, as wrong parses of confidence 0.
    pub fn new(outcomes: &[Outcome], skipped: usize) -> Self {
        let coverage = THRESHOLDS.map(|threshold| {
            let kept = || outcomes.iter().filter(|outcome| outcome.confidence >= threshold);
            let count = kept().count() + if threshold == 0.0 { skipped } else { 0 };
            let accuracy =
                (count > 0).then(|| share(kept().filter(|outcome| outcome.right).count(), count));
            Coverage { threshold, coverage: share(count, outcomes.len() + skipped), accuracy }
        });
        Self {
            calibration_error: calibration_error(outcomes),
            auroc: auroc(outcomes),
            coverage: coverage.to_vec(),
        }
    }
}

fn calibration_error(outcomes: &[Outcome]) -> f64 {
    let mut gaps = [0.0; BINS];
    for outcome in outcomes {
        let bin = ((outcome.confidence * BINS as f64) as usize).min(BINS - 1);
        gaps[bin] += outcome.confidence - f64::from(outcome.right);
    }
    gaps.iter().map(|gap| gap.abs()).sum::<f64>() / outcomes.len().max(1) as f64
}

/// A tie counts as half.
fn auroc(outcomes: &[Outcome]) -> Option<f64> {
    let mut sorted = outcomes.to_vec();
    sorted.sort_by(|a, b| a.confidence.total_cmp(&b.confidence));
    let (mut wrong_below, mut ordered_pairs) = (0.0, 0.0);
    for tied in sorted.chunk_by(|a, b| a.confidence == b.confidence) {
        let right = tied.iter().filter(|outcome| outcome.right).count() as f64;
        let wrong = tied.len() as f64 - right;
        ordered_pairs += right * (wrong_below + wrong / 2.0);
        wrong_below += wrong;
    }
    let pairs = wrong_below * (outcomes.len() as f64 - wrong_below);
    (pairs > 0.0).then(|| ordered_pairs / pairs)
}

impl fmt::Display for Reliability {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let auroc = self.auroc.map_or("undefined".to_owned(), |auroc| format!("{auroc:.3}"));
        writeln!(
            out,
            "Confidence: expected calibration error {:.3}, AUROC {auroc}",
            self.calibration_error
        )?;
        write!(out, "threshold  coverage  accuracy")?;
        for Coverage { threshold, coverage, accuracy } in &self.coverage {
            if let Some(accuracy) = accuracy {
                write!(
                    out,
                    "\n{threshold:>9.2}{:>9.2}%{:>9.2}%",
                    100.0 * coverage,
                    100.0 * accuracy
                )?;
            }
        }
        Ok(())
    }
}
