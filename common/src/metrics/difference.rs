//! Whether one model beats another on the same examples by more than chance.

use std::fmt;

use serde::Serialize;

const SIGNIFICANCE_LEVEL: f64 = 0.05;

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct Difference {
    /// Examples that the first model has wrong and the second right.
    pub fixed: usize,
    /// Examples that the first model has right and the second wrong.
    pub broken: usize,
    /// Of McNemar's exact two-sided test.
    pub p_value: f64,
    pub significant: bool,
}

impl Difference {
    /// Takes, for each example, whether the first and the second model are right.
    pub fn new(outcomes: impl IntoIterator<Item = (bool, bool)>) -> Self {
        let (mut fixed, mut broken) = (0, 0);
        for (first, second) in outcomes {
            fixed += usize::from(second && !first);
            broken += usize::from(first && !second);
        }
        let p_value = (2.0 * at_most_heads(fixed.min(broken), fixed + broken)).min(1.0);
        Self { fixed, broken, p_value, significant: p_value < SIGNIFICANCE_LEVEL }
    }
}

/// The chance of no more than `heads` in so many tosses of a fair coin. Logarithms keep 2^-tosses from underflowing.
fn at_most_heads(heads: usize, tosses: usize) -> f64 {
    let mut log_chance = -(tosses as f64) * std::f64::consts::LN_2;
    let mut total = log_chance.exp();
    for count in 1..=heads {
        log_chance += ((tosses + 1 - count) as f64 / count as f64).ln();
        total += log_chance.exp();
    }
    total
}

impl fmt::Display for Difference {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let verdict = if self.significant { "significant" } else { "not significant" };
        let p = if self.p_value < 0.001 {
            "< 0.001".to_owned()
        } else {
            format!("= {:.3}", self.p_value)
        };
        write!(
            out,
            "fixed {} and broke {}; the difference is {verdict} (McNemar's test, p {p})",
            self.fixed, self.broken
        )
    }
}
