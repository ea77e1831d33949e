//! From what a network believes of a tree to the chance that it is right (Platt 1999).

use serde::{Deserialize, Serialize};

/// How many examples' worth of trust goes to the network's own belief. It keeps the fit sane on a
/// dev set that is small, or all right.
const PRIOR: f64 = 2.0;

/// A line through the log-odds.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Calibration {
    slope: f64,
    offset: f64,
}

impl Default for Calibration {
    fn default() -> Self {
        Self { slope: 1.0, offset: 0.0 }
    }
}

impl Calibration {
    /// Logistic regression on log-probabilities and whether each was right.
    pub fn fit(outcomes: &[(f32, bool)]) -> Self {
        let points: Vec<_> = outcomes.iter().map(|&(it, right)| (log_odds(it), right)).collect();
        // Newton's method overshoots from a steep line, and never from a flat one.
        let mut line = Self { slope: 0.0, offset: 0.0 };
        for _ in 0..20 {
            let (mut by_slope, mut by_offset) = (PRIOR * (line.slope - 1.0), PRIOR * line.offset);
            let (mut slopes, mut mixed, mut offsets) = (PRIOR, 0.0, PRIOR);
            for &(odds, right) in &points {
                let chance = line.chance(odds);
                let (error, spread) = (chance - f64::from(right), chance * (1.0 - chance));
                (by_slope, by_offset) = (by_slope + error * odds, by_offset + error);
                slopes += spread * odds * odds;
                (mixed, offsets) = (mixed + spread * odds, offsets + spread);
            }
            let determinant = slopes * offsets - mixed * mixed;
            line.slope -= (offsets * by_slope - mixed * by_offset) / determinant;
            line.offset -= (slopes * by_offset - mixed * by_slope) / determinant;
        }
        line
    }

    /// For one sentence's trees, best first. The others share the chance that the best is wrong as
    /// the network shares it, so confidences never rise, and add up to 1 at most.
    pub fn confidences(self, log_probabilities: &[f32]) -> Vec<f32> {
        let Some((&first, others)) = log_probabilities.split_first() else { return Vec::new() };
        let best = self.chance(log_odds(first));
        let others = others.iter().map(|&other| bounded(other).exp());
        let doubt = (-bounded(first).exp_m1()).max(others.clone().sum());
        let others = others.map(|other| best.min((1.0 - best) * other / doubt));
        [best].into_iter().chain(others).map(|chance| chance as f32).collect()
    }

    fn chance(self, log_odds: f64) -> f64 {
        1.0 / (1.0 + (-self.slope * log_odds - self.offset).exp())
    }
}

fn log_odds(log_probability: f32) -> f64 {
    let log_probability = bounded(log_probability);
    log_probability - (-log_probability.exp_m1()).ln()
}

/// Rounding can make a sure tree's log-probability 0 or more. NaN counts as hopeless.
fn bounded(log_probability: f32) -> f64 {
    if log_probability > -60.0 { f64::from(log_probability).min(-1e-5) } else { -60.0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fit_recovers_the_line_that_drew_the_outcomes() {
        let (truth, mut random) =
            (Calibration { slope: 0.5, offset: -0.7 }, fastrand::Rng::with_seed(1));
        let draw = |_| {
            let belief = -(random.f32() * 12.0 - 9.0).exp();
            (belief, random.f64() < truth.chance(log_odds(belief)))
        };
        let fitted = Calibration::fit(&(0..20_000).map(draw).collect::<Vec<_>>());
        assert!((fitted.slope - 0.5).abs() < 0.03, "{fitted:?}");
        assert!((fitted.offset + 0.7).abs() < 0.07, "{fitted:?}");
    }

    #[test]
    fn a_dev_set_without_errors_leaves_a_guess_doubtful() {
        let fitted = Calibration::fit(&[(-0.001, true); 500]);
        assert!(fitted.confidences(&[-0.001])[0] > 0.99);
        assert!(fitted.confidences(&[-3.0])[0] < 0.1);
    }

    #[test]
    fn alternatives_share_what_the_best_tree_leaves() {
        let flat = Calibration { slope: 0.3, offset: 0.0 };
        for beliefs in [[-0.01, -5.0, -6.0], [1e-6, -9.0, -9.0], [f32::NAN; 3]] {
            let confidences = flat.confidences(&beliefs);
            assert!(confidences.is_sorted_by(|a, b| a >= b), "{confidences:?}");
            assert!(confidences.iter().sum::<f32>() <= 1.0 + 1e-6, "{confidences:?}");
            assert_eq!(confidences[0], flat.confidences(&beliefs[..1])[0]);
        }
    }
}
