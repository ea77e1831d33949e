//! The learning rate over a run: a linear warm-up, then a linear decay.

use serde::{Deserialize, Serialize};

/// A run has one phase, and one more for each time that it was made longer.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Schedule {
    /// The last step of each phase, rising.
    ends: Vec<u64>,
}

impl Schedule {
    pub fn new(last_step: u64) -> Self {
        Self { ends: vec![last_step] }
    }

    /// Added steps get a warm-up and decay of their own; with fewer, the decay is steeper.
    pub fn end_at(&mut self, last_step: u64) {
        self.ends.retain(|&end| end < last_step);
        self.ends.push(last_step);
    }

    /// The share of the peak rate for `step`, which counts from 1. It is never 0.
    pub fn rate(&self, step: u64, warmup: f64) -> f64 {
        let phase = self.ends.partition_point(|&end| end < step);
        let start = phase.checked_sub(1).map_or(0, |before| self.ends[before]);
        let (step, steps) = ((step - start) as f64, (self.ends[phase] - start) as f64);
        let peak = (warmup * steps).round().max(1.0);
        (step / peak).min((steps + 1.0 - step) / (steps + 1.0 - peak))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rates(schedule: &Schedule, steps: u64) -> Vec<f64> {
        (1..=steps).map(|step| schedule.rate(step, 0.4)).collect()
    }

    #[test]
    fn the_rate_rises_then_falls() {
        assert_eq!(rates(&Schedule::new(5), 5), [0.5, 1.0, 0.75, 0.5, 0.25]);
        assert_eq!(rates(&Schedule::new(1), 1), [1.0]);
    }

    #[test]
    fn added_steps_are_a_phase_of_their_own_and_can_be_taken_back() {
        let mut schedule = Schedule::new(5);
        schedule.end_at(10);
        assert_eq!(rates(&schedule, 10), rates(&Schedule::new(5), 5).repeat(2));
        schedule.end_at(4);
        assert_eq!(schedule, Schedule::new(4));
    }
}
