//! A model folder: `model.json` and `model.safetensors`.

use std::fs;
use std::path::Path;

use espalier_torch_ext::FlatParameters;
use serde::{Deserialize, Serialize};
use tch::{Device, Tensor};

use crate::ModelError;
use crate::blueprint::Blueprint;
use crate::confidence::Calibration;
use crate::weights::Weights;

const FORMAT_VERSION: u32 = 2;
const DESCRIPTION: &str = "model.json";
const WEIGHTS: &str = "model.safetensors";

#[derive(Serialize, Deserialize)]
struct Description<B> {
    format_version: u32,
    calibration: Calibration,
    model: B,
}

/// The part of a description that every version shares.
#[derive(Deserialize)]
struct Version {
    format_version: u32,
}

pub(crate) fn describe(dir: &Path) -> Result<(Blueprint, Calibration), ModelError> {
    let path = dir.join(DESCRIPTION);
    let json = fs::read_to_string(&path).map_err(|error| {
        let remedy = "name a model folder, such as the `best` folder of a run";
        ModelError::in_file(&path, format!("{error}; {remedy}"))
    })?;
    let damaged = |error: &dyn std::fmt::Display| {
        ModelError::in_file(&path, format!("this is not a sound description of a model: {error}"))
    };
    let Version { format_version } = serde_json::from_str(&json).map_err(|it| damaged(&it))?;
    if format_version > FORMAT_VERSION {
        let problem = format!(
            "the model has format {format_version}, and this program reads up to \
             {FORMAT_VERSION}; upgrade Espalier"
        );
        return Err(ModelError::in_file(&path, problem));
    }
    let Description::<Blueprint> { calibration, model, .. } =
        serde_json::from_str(&json).map_err(|it| damaged(&it))?;
    model.config.validate().map_err(|(key, rule)| damaged(&format!("{key} {rule}")))?;
    Ok((model, calibration))
}

pub(crate) fn weights(dir: &Path) -> Result<Weights, ModelError> {
    Weights::read(&dir.join(WEIGHTS))
}

pub(crate) fn write(
    dir: &Path,
    model: &Blueprint,
    calibration: Calibration,
    parameters: &FlatParameters,
) -> Result<(), ModelError> {
    fs::create_dir_all(dir).map_err(|error| ModelError::in_file(dir, error))?;
    let values = parameters.values().to_device(Device::Cpu);
    let tensors = parameters.entries().iter().map(|entry| (&entry.name, entry.view_of(&values)));
    Tensor::write_safetensors(&tensors.collect::<Vec<_>>(), dir.join(WEIGHTS))
        .map_err(|error| Weights::error(&dir.join(WEIGHTS), error))?;

    let description = Description { format_version: FORMAT_VERSION, calibration, model };
    let json = serde_json::to_string(&description).expect("a description has text keys only");
    let path = dir.join(DESCRIPTION);
    fs::write(&path, json).map_err(|error| ModelError::in_file(&path, error))
}
