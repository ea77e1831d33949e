//! The saved model that a fine-tuning run starts from.

use std::path::Path;

use espalier_common::config::ModelConfig;

use crate::blueprint::Blueprint;
use crate::{ModelError, folder};

pub struct Origin(pub(crate) Blueprint);

impl Origin {
    /// Fails if `config` asks for another shape than the saved model's.
    pub fn read(config: &ModelConfig, dir: &Path) -> Result<Self, ModelError> {
        let (saved, _) = folder::describe(dir)?;
        let config = config.continuing(&saved.config).map_err(|(key, saved)| {
            let remedy = format!("the model in train.init_from has {saved}; set the same");
            ModelError::in_setting(key, remedy)
        })?;
        Ok(Self(Blueprint { config, ..saved }))
    }

    /// The run's own config, with the saved model's shape.
    pub fn config(&self) -> &ModelConfig {
        &self.0.config
    }

    /// What gives each row of the weights its meaning: the labels and words, in their order.
    pub fn numbering(&self) -> Vec<u8> {
        serde_json::to_vec(&(&self.0.outputs, &self.0.inputs)).expect("it was read from JSON")
    }
}
