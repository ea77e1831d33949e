//! What makes two commands the same run.

use std::path::PathBuf;

use espalier_common::config::Config;
use espalier_common::corpus::Corpus;
use espalier_model::Origin;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use crate::inputs::Inputs;

/// Keys that ranks of one job may disagree on. Files count by content, not by path.
const LOCAL: [&str; 4] = ["run.dir", "data.", "train.threads", ORIGIN];
const ORIGIN: &str = "train.init_from";
/// Further keys that a resume may change.
const CHANGEABLE: [&str; 11] = [
    "run.max_minutes",
    "train.epochs",
    "train.max_steps",
    "train.device",
    "train.precision",
    "train.piece_cost",
    "train.cuda_graphs",
    "eval.patience",
    "log.",
    "checkpoint.",
    "cluster.",
];

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Identity {
    settings: Map<String, Value>,
    data: Vec<DataFile>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct DataFile {
    key: String,
    path: PathBuf,
    digest: String,
}

impl Identity {
    pub fn of(config: &Config, inputs: &Inputs, origin: Option<&Origin>) -> Self {
        let files = inputs.splits().into_iter().flat_map(|(key, corpora)| {
            corpora.iter().map(move |corpus| DataFile {
                key: key.to_owned(),
                path: corpus.path.clone(),
                digest: digest(corpus),
            })
        });
        let origin = config.train.init_from.clone().zip(origin).map(|(path, origin)| DataFile {
            key: ORIGIN.to_owned(),
            path,
            digest: format!("{:016x}", xxh3_64(&origin.numbering())),
        });
        Self {
            settings: settings(config, &[&LOCAL[..], &CHANGEABLE].concat()),
            data: files.chain(origin).collect(),
        }
    }

    pub fn get_number(&self, key: &str) -> Option<f64> {
        self.settings.get(key)?.as_f64()
    }

    /// What the ranks of one job must have in common.
    pub fn with_all_shared_settings(&self, config: &Config) -> Self {
        Self { settings: settings(config, &LOCAL), data: self.data.clone() }
    }

    /// One line for each key and file that is not as in `other`.
    pub fn differences(&self, other: &Self) -> Option<String> {
        // A key that `other` lacks was added by a later version, whose default changes nothing.
        let defaults = settings(&Config::default(), &[]);
        let settings = self.settings.iter().filter_map(|(key, own)| {
            let other = other.settings.get(key).or(defaults.get(key)).filter(|&it| it != own)?;
            Some(format!("  {key} is {own} instead of {other}"))
        });
        let files = ["data.train", "data.dev", "data.test", ORIGIN].into_iter().flat_map(|key| {
            let (own, other) = (self.files(key), other.files(key));
            (0..own.len().max(other.len())).filter_map(move |at| {
                let (file, change) = match (own.get(at), other.get(at)) {
                    (Some(own), Some(other)) if own.digest == other.digest => return None,
                    (Some(own), Some(_)) if key == ORIGIN => (own, "has other labels or words"),
                    (Some(own), Some(_)) => (own, "has other rows"),
                    (Some(own), None) => (own, "was added"),
                    (None, other) => (other?, "was left out"),
                };
                Some(format!("  {key}: {} {change}", file.path.display()))
            })
        });
        let lines: Vec<_> = settings.chain(files).collect();
        (!lines.is_empty()).then(|| lines.join("\n"))
    }

    fn files(&self, key: &str) -> Vec<&DataFile> {
        self.data.iter().filter(|file| file.key == key).collect()
    }
}

fn settings(config: &Config, except: &[&str]) -> Map<String, Value> {
    let counts = |key: &String| !except.iter().any(|prefix| key.starts_with(prefix));
    config.settings().into_iter().filter(|(key, _)| counts(key)).collect()
}

/// Of what was read, so that saving a file again with other line ends changes nothing.
fn digest(corpus: &Corpus) -> String {
    let mut hasher = Xxh3::new();
    for example in &corpus.examples {
        let row = format!("{}\t{}\n", example.tree.words.join(" "), example.tree);
        hasher.update(row.as_bytes());
    }
    hasher.update(&(corpus.skipped.len() as u64).to_le_bytes());
    format!("{:016x}", hasher.digest())
}
