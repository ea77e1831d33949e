//! The small sections: `run`, `data`, `log`, `eval`, `checkpoint` and `cluster`.

use std::path::PathBuf;

use serde::{Deserialize, Deserializer, Serialize};

use super::{Invalid, require};

pub(super) const AT_LEAST_ONE: &str = "give a whole number of 1 or more";
pub(super) const ABOVE_ZERO: &str = "give a number above 0";
/// Keeps every span of time far inside what a clock can count.
const MOST_TIME: f64 = 1e8;

fn require_time(time: f64, key: &'static str) -> Result<(), Invalid> {
    require(time > 0.0 && time <= MOST_TIME, key, "give a number above 0, up to 100000000")
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "indented keys such as `dir: runs/first`")]
pub struct RunConfig {
    /// `runs/NAME` in the working folder for a config file `NAME.yaml`, unless given.
    pub dir: PathBuf,
    pub seed: u64,
    /// Counts from the start of each command, so every resume gets as long again.
    pub max_minutes: Option<f64>,
}

impl Default for RunConfig {
    fn default() -> Self {
        Self { dir: PathBuf::new(), seed: 1, max_minutes: None }
    }
}

impl RunConfig {
    pub(super) fn validate(&self) -> Result<(), Invalid> {
        self.max_minutes.map_or(Ok(()), |minutes| require_time(minutes, "run.max_minutes"))
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "indented keys such as `train: train.tsv`")]
pub struct DataConfig {
    #[serde(deserialize_with = "path_or_list")]
    pub train: Vec<PathBuf>,
    #[serde(deserialize_with = "path_or_list")]
    pub dev: Vec<PathBuf>,
    #[serde(deserialize_with = "path_or_list")]
    pub test: Vec<PathBuf>,
    pub skip_bad_rows: usize,
    #[serde(deserialize_with = "name_or_number")]
    pub tree_column: Option<String>,
}

impl DataConfig {
    pub(super) fn validate(&self) -> Result<(), Invalid> {
        let remedy = "missing; name the file to train on, as in `data: {train: train.tsv}`";
        require(!self.train.is_empty(), "data.train", remedy)?;
        let remedy = "missing; name the file that chooses the best model, as in `dev: dev.tsv`";
        require(!self.dev.is_empty(), "data.dev", remedy)?;
        [("data.train", &self.train), ("data.dev", &self.dev), ("data.test", &self.test)]
            .into_iter()
            .try_for_each(|(key, paths)| {
                let named = paths.iter().all(|path| !path.as_os_str().is_empty());
                require(named, key, "a path is empty; name a file")
            })
    }
}

fn path_or_list<'de, D: Deserializer<'de>>(value: D) -> Result<Vec<PathBuf>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "give a path or a list of paths")]
    enum Paths {
        One(PathBuf),
        List(Vec<PathBuf>),
    }
    Ok(match Paths::deserialize(value)? {
        Paths::One(path) => vec![path],
        Paths::List(paths) => paths,
    })
}

fn name_or_number<'de, D: Deserializer<'de>>(value: D) -> Result<Option<String>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "give a column's name or number")]
    enum Column {
        Name(String),
        Number(usize),
    }
    Ok(Option::deserialize(value)?.map(|column| match column {
        Column::Name(name) => name,
        Column::Number(number) => number.to_string(),
    }))
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "indented keys such as `every_steps: 50`")]
pub struct LogConfig {
    pub every_steps: u64,
}

impl Default for LogConfig {
    fn default() -> Self {
        Self { every_steps: 20 }
    }
}

impl LogConfig {
    pub(super) fn validate(&self) -> Result<(), Invalid> {
        require(self.every_steps > 0, "log.every_steps", AT_LEAST_ONE)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "indented keys such as `patience: 5`")]
pub struct EvalConfig {
    pub every_steps: Option<u64>,
    /// The run ends after this many evaluations in a row without a better exact match.
    pub patience: Option<u64>,
}

impl EvalConfig {
    pub(super) fn validate(&self) -> Result<(), Invalid> {
        require(self.every_steps != Some(0), "eval.every_steps", AT_LEAST_ONE)?;
        let remedy = "give 1 or more, or null never to stop early";
        require(self.patience != Some(0), "eval.patience", remedy)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "indented keys such as `every_minutes: 10`")]
pub struct CheckpointConfig {
    pub every_steps: Option<u64>,
    pub every_minutes: f64,
    pub keep: usize,
}

impl Default for CheckpointConfig {
    fn default() -> Self {
        Self { every_steps: None, every_minutes: 10.0, keep: 2 }
    }
}

impl CheckpointConfig {
    pub(super) fn validate(&self) -> Result<(), Invalid> {
        require(self.every_steps != Some(0), "checkpoint.every_steps", AT_LEAST_ONE)?;
        require_time(self.every_minutes, "checkpoint.every_minutes")?;
        require(self.keep > 0, "checkpoint.keep", AT_LEAST_ONE)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "indented keys such as `max_restarts: 3`")]
pub struct ClusterConfig {
    /// How long a rank waits for the others before it looks for a missing one.
    pub timeout_seconds: f64,
    pub max_restarts: u32,
    /// The gradient data that one all-reduce carries.
    pub bucket_megabytes: f64,
}

impl Default for ClusterConfig {
    fn default() -> Self {
        Self { timeout_seconds: 300.0, max_restarts: 3, bucket_megabytes: 16.0 }
    }
}

impl ClusterConfig {
    pub(super) fn validate(&self) -> Result<(), Invalid> {
        require(self.bucket_megabytes > 0.0, "cluster.bucket_megabytes", ABOVE_ZERO)?;
        require_time(self.timeout_seconds, "cluster.timeout_seconds")
    }
}
