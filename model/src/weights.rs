//! Named tensors from a file, on their way into a network's parameters.

use std::collections::HashMap;
use std::iter::zip;
use std::path::{Path, PathBuf};

use espalier_torch_ext::{FlatParameters, Parameter};
use tch::{TchError, Tensor};

use crate::ModelError;

pub(crate) struct Weights {
    pub path: PathBuf,
    pub tensors: HashMap<String, Tensor>,
}

impl Weights {
    pub fn read(path: &Path) -> Result<Self, ModelError> {
        let tensors = Tensor::read_safetensors(path).map_err(|error| Self::error(path, error))?;
        Ok(Self { path: path.to_owned(), tensors: tensors.into_iter().collect() })
    }

    /// tch's own message would name the file a second time.
    pub fn error(path: &Path, error: TchError) -> ModelError {
        match error {
            TchError::SafeTensorError { err, .. } => {
                // It prints a failed read or write as a Rust value, with the system's words quoted.
                let text = err.to_string();
                let words = text.strip_prefix("IoError(Os").and_then(|os| os.split('"').nth(1));
                ModelError::in_file(path, words.unwrap_or(&text))
            }
            other => ModelError::in_file(path, other),
        }
    }

    /// Each tensor once for each prefix, which its name then begins with.
    pub fn under_each(self, prefixes: impl Iterator<Item = String>) -> Self {
        let copies = prefixes.flat_map(|prefix| {
            self.tensors.iter().map(move |(name, it)| (prefix.clone() + name, it.shallow_clone()))
        });
        Self { tensors: copies.collect(), path: self.path }
    }

    /// Sets every parameter.
    pub fn restore(self, parameters: &FlatParameters) -> Result<(), ModelError> {
        self.load(parameters, |_| true)
    }

    /// Sets the pretrained parameters, and the others as far as there are values. New words and
    /// labels come last in any dimension, so a smaller tensor fills its parameter's leading corner.
    pub fn start(self, parameters: &FlatParameters) -> Result<(), ModelError> {
        self.load(parameters, |entry| entry.pretrained)
    }

    fn load(
        mut self,
        parameters: &FlatParameters,
        needed_whole: impl Fn(&Parameter) -> bool,
    ) -> Result<(), ModelError> {
        for entry @ Parameter { name, shape, .. } in parameters.entries() {
            let Some(tensor) = self.tensors.remove(name) else {
                if needed_whole(entry) {
                    return Err(self.lacks(name));
                }
                continue;
            };
            let found = tensor.size();
            let fits = found.len() == shape.len() && zip(&found, shape).all(|(a, b)| a <= b);
            if !fits || (needed_whole(entry) && found != *shape) {
                let problem = format!("the weight {name} is {found:?}, and should be {shape:?}");
                return Err(ModelError::in_file(&self.path, problem));
            }
            let whole = entry.view_of(&parameters.values().detach());
            let corner = |part: Tensor, (dimension, &size)| part.narrow(dimension, 0, size);
            zip(0.., &found).fold(whole, corner).copy_(&tensor);
        }
        Ok(())
    }

    pub fn lacks(&self, name: &str) -> ModelError {
        ModelError::in_file(&self.path, format!("the weight {name} is missing"))
    }
}
