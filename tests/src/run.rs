//! Reads a run folder, as a script outside the project would.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use safetensors::SafeTensors;
use serde_json::Value;

pub struct Run {
    pub dir: PathBuf,
}

impl Run {
    pub fn summary(&self) -> Value {
        serde_json::from_slice(&fs::read(self.dir.join("summary.json")).unwrap()).unwrap()
    }

    pub fn training_lines(&self) -> Vec<Value> {
        self.lines_with("loss")
    }

    pub fn evaluation_lines(&self) -> Vec<Value> {
        self.lines_with("dev")
    }

    /// One figure from every training line.
    pub fn curve(&self, key: &str) -> Vec<f64> {
        self.training_lines().iter().map(|line| number(&line[key])).collect()
    }

    /// The last step that was logged, or 0.
    pub fn step(&self) -> u64 {
        self.training_lines().last().map_or(0, |line| number(&line["step"]) as u64)
    }

    /// Each evaluation's step and scores.
    pub fn verdicts(&self) -> Vec<(u64, Value)> {
        let lines = self.evaluation_lines().into_iter();
        lines.map(|line| (number(&line["step"]) as u64, line["dev"].clone())).collect()
    }

    /// Every weight of `best` or `last`, in the order of the tensors' names.
    pub fn weights(&self, model: &str) -> Vec<f32> {
        let bytes = fs::read(self.dir.join(model).join("model.safetensors")).unwrap();
        let file = SafeTensors::deserialize(&bytes).unwrap();
        let tensors: BTreeMap<_, _> = file.tensors().into_iter().collect();
        let values = tensors.values().flat_map(|tensor| tensor.data().as_chunks().0);
        values.map(|&bytes| f32::from_le_bytes(bytes)).collect()
    }

    /// The finished checkpoints, oldest first.
    pub fn checkpoints(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.dir.join("checkpoints")).into_iter().flatten().flatten();
        let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
        paths.retain(|path| path.extension().is_none());
        paths.sort();
        paths
    }

    /// All that two runs have in common if one is the other bit for bit. Both must have finished.
    pub fn outcome(&self) -> impl PartialEq + use<> {
        let bits = |model| self.weights(model).into_iter().map(f32::to_bits).collect::<Vec<_>>();
        let curves = ["step", "loss", "grad_norm", "learning_rate"].map(|key| self.curve(key));
        (["best", "last"].map(bits), curves, self.verdicts(), self.summary()["best"].clone())
    }

    /// A line that is still being written is left out.
    fn lines_with(&self, key: &str) -> Vec<Value> {
        let text = fs::read_to_string(self.dir.join("metrics.jsonl")).unwrap_or_default();
        let whole = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        let lines = whole.map(|line| serde_json::from_str::<Value>(line).unwrap());
        lines.filter(|line| line.get(key).is_some()).collect()
    }
}

#[track_caller]
pub fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is not a number"))
}

/// Checks that two curves differ nowhere by more than the share `tolerance`.
#[track_caller]
pub fn assert_close(found: &[f64], expected: &[f64], tolerance: f64) {
    assert!(!expected.is_empty() && found.len() == expected.len(), "{found:?}\n{expected:?}");
    for (at, (found, expected)) in found.iter().zip(expected).enumerate() {
        let close = (found - expected).abs() <= tolerance * expected.abs();
        assert!(close, "point {at} is {found}, not {expected}");
    }
}
