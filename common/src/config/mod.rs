//! A run's settings: one typed struct for each section of the YAML file.

mod load;
mod model;
mod sections;
mod train;

use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use load::ConfigError;
pub use model::*;
pub use sections::{CheckpointConfig, ClusterConfig, DataConfig, EvalConfig, LogConfig, RunConfig};
pub use train::{DeviceChoice, PrecisionChoice, Recipe, Threads, TrainConfig};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "sections such as `data:` and `train:`")]
pub struct Config {
    pub run: RunConfig,
    pub data: DataConfig,
    pub model: ModelConfig,
    pub train: TrainConfig,
    pub log: LogConfig,
    pub eval: EvalConfig,
    pub checkpoint: CheckpointConfig,
    pub cluster: ClusterConfig,
}

/// A key whose value is of the right type and still cannot be used, and the remedy.
type Invalid = (&'static str, &'static str);

fn require(holds: bool, key: &'static str, remedy: &'static str) -> Result<(), Invalid> {
    if holds { Ok(()) } else { Err((key, remedy)) }
}

impl Config {
    /// Every setting under its dotted key, such as `train.epochs`.
    pub fn settings(&self) -> Vec<(String, Value)> {
        fn flatten(key: String, value: Value, settings: &mut Vec<(String, Value)>) {
            let Value::Object(entries) = value else { return settings.push((key, value)) };
            for (name, value) in entries {
                let inner = if key.is_empty() { name } else { format!("{key}.{name}") };
                flatten(inner, value, settings);
            }
        }
        let mut settings = Vec::new();
        flatten(String::new(), self.to_value(), &mut settings);
        settings
    }

    /// A file that [`Config::load`] reads back to the same settings.
    pub fn to_yaml(&self) -> String {
        serde_saphyr::to_string(self).expect("loading refuses paths that are not Unicode")
    }

    fn to_value(&self) -> Value {
        // By way of text, so that an `f32` of 0.3 does not widen to 0.30000001.
        let json = serde_json::to_string(self).and_then(|text| serde_json::from_str(&text));
        json.expect("loading refuses paths that are not Unicode")
    }

    fn resolve_paths(&mut self, base: &Path) {
        let DataConfig { train, dev, test, .. } = &mut self.data;
        let folders = self.train.init_from.iter_mut().chain([&mut self.run.dir]);
        for path in train.iter_mut().chain(dev).chain(test).chain(folders) {
            if !path.as_os_str().is_empty() {
                *path = base.join(&path).components().collect();
            }
        }
        self.model.resolve_paths(base);
    }

    fn validate(&self) -> Result<(), Invalid> {
        self.run.validate()?;
        self.data.validate()?;
        self.model.validate()?;
        self.train.validate()?;
        self.log.validate()?;
        self.eval.validate()?;
        self.checkpoint.validate()?;
        self.cluster.validate()
    }
}
