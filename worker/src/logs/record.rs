//! The lines of `metrics.jsonl`.

use std::collections::BTreeMap;

use espalier_common::metrics::Scores;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Record {
    Training(Training),
    Evaluation(Evaluation, Vec<SampleParse>),
}

/// Describes the steps since the line before. A mean is null if they were all skipped.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Training {
    pub step: u64,
    pub epoch: u64,
    /// For one sentence.
    pub loss: Option<f64>,
    pub losses: BTreeMap<String, Option<f64>>,
    pub grad_norm: Option<f64>,
    pub learning_rate: f64,
    pub sentences: u64,
    pub skipped_steps: u64,
    pub seconds: f64,
    pub sentences_per_second: f64,
    pub spans_per_second: f64,
    /// What rank 0 spends on it in one step, waiting for slower ranks included.
    pub all_reduce_ms: f64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Evaluation {
    /// The snapshot's.
    pub step: u64,
    pub epoch: u64,
    pub seconds: f64,
    pub is_best: bool,
    pub dev: Scores,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SampleParse {
    pub gold: String,
    pub predicted: String,
}

impl Record {
    pub fn line(&self) -> String {
        let json = match self {
            Self::Training(line) => serde_json::to_string(line),
            Self::Evaluation(line, _) => serde_json::to_string(line),
        };
        json.expect("a line is plain data") + "\n"
    }

    pub fn seconds(&self) -> f64 {
        match self {
            Self::Training(line) => line.seconds,
            Self::Evaluation(line, _) => line.seconds,
        }
    }
}
