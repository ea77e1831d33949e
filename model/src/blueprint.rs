//! Everything about a model but its weights.

use espalier_common::config::ModelConfig;
use espalier_common::text::Tokenizer;
use serde::{Deserialize, Serialize};

use crate::encoder::Inputs;
use crate::head::Outputs;

#[derive(Serialize, Deserialize)]
pub(crate) struct Blueprint {
    pub config: ModelConfig,
    pub tokenizer: Tokenizer,
    pub outputs: Outputs,
    pub inputs: Inputs,
}
