//! Which model is the best so far, and whether to go on looking for a better one.

use espalier_common::metrics::Scores;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Standing {
    /// The step of the last snapshot.
    pub snapshot_step: u64,
    judged_step: u64,
    pub best: Option<Best>,
    /// Verdicts since exact match last rose.
    stale: u64,
    pub early_stop: Option<EarlyStop>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Best {
    pub step: u64,
    pub dev: Scores,
}

/// The limits under which a run ran out of patience.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct EarlyStop {
    patience: u64,
    last_step: u64,
}

impl EarlyStop {
    /// Raising either limit lifts it.
    pub fn holds(self, patience: Option<u64>, last_step: u64) -> bool {
        patience.is_some_and(|patience| patience <= self.patience) && last_step <= self.last_step
    }
}

impl Standing {
    pub fn best_exact_match(&self) -> f64 {
        self.best.as_ref().map_or(-1.0, |best| best.dev.exact_match)
    }

    /// Counts the last snapshot's scores, unless that has been done. Says whether they were new.
    pub fn judge(&mut self, dev: &Scores) -> bool {
        if self.judged_step == self.snapshot_step {
            return false;
        }
        self.judged_step = self.snapshot_step;
        self.stale = if dev.exact_match > self.best_exact_match() { 0 } else { self.stale + 1 };
        if is_best(dev, self.best_exact_match()) {
            self.best = Some(Best { step: self.snapshot_step, dev: dev.clone() });
        }
        true
    }

    pub fn stop_if_stale(&mut self, patience: Option<u64>, last_step: u64) {
        let spent = patience.filter(|&patience| self.stale >= patience);
        self.early_stop =
            self.early_stop.or(spent.map(|patience| EarlyStop { patience, last_step }));
    }

    /// Lifts an early stop that new limits overrule. Says whether steps were added to a stopped run.
    pub fn reconsider(&mut self, patience: Option<u64>, last_step: u64) -> bool {
        let lifted = self.early_stop.take_if(|stop| !stop.holds(patience, last_step));
        let extended = lifted.is_some_and(|stop| last_step > stop.last_step);
        if extended {
            self.stale = 0;
        }
        extended
    }
}

/// A tie goes to the later model, which has trained longer; a small dev set makes many ties.
pub fn is_best(dev: &Scores, best_exact_match: f64) -> bool {
    dev.exact_match >= best_exact_match
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(exact_matches: &[f64]) -> Standing {
        let mut standing = Standing::default();
        for &exact_match in exact_matches {
            standing.snapshot_step += 1;
            let dev = Scores { exact_match, ..Scores::default() };
            assert!(standing.judge(&dev) && !standing.judge(&dev));
        }
        standing.stop_if_stale(Some(2), 100);
        standing
    }

    #[test]
    fn a_tie_takes_the_lead_but_renews_no_patience() {
        let standing = after(&[0.2, 0.5, 0.5, 0.4]);
        assert!(standing.early_stop.is_some());
        assert_eq!(standing.best.unwrap().step, 3);
        assert!(after(&[0.5, 0.4, 0.6, 0.4]).early_stop.is_none());
    }

    #[test]
    fn only_a_raised_limit_lifts_an_early_stop() {
        for (patience, last_step, lifted) in
            [(Some(2), 100, false), (Some(1), 90, false), (None, 100, true), (Some(2), 101, true)]
        {
            let mut standing = after(&[0.5, 0.4, 0.4]);
            standing.reconsider(patience, last_step);
            standing.stop_if_stale(patience, last_step);
            assert_eq!(standing.early_stop.is_none(), lifted);
        }
    }
}
