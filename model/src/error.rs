use std::fmt::Display;
use std::path::{Path, PathBuf};

use espalier_torch_ext::OutOfMemory;

/// Why a model cannot be built, loaded or saved.
#[derive(Debug, thiserror::Error)]
pub enum ModelError {
    #[error("{}: {problem}", path.display())]
    File { path: PathBuf, problem: String },
    #[error("{}:{line}: {problem}", path.display())]
    Line { path: PathBuf, line: usize, problem: String },
    #[error("{key}: {problem}")]
    Setting { key: String, problem: String },
    #[error(transparent)]
    OutOfMemory(#[from] OutOfMemory),
}

impl ModelError {
    pub(crate) fn in_file(path: &Path, problem: impl Display) -> Self {
        Self::File { path: path.to_owned(), problem: problem.to_string() }
    }

    pub(crate) fn at_line(path: &Path, line: usize, problem: impl Display) -> Self {
        Self::Line { path: path.to_owned(), line, problem: problem.to_string() }
    }

    pub(crate) fn in_setting(key: impl Display, problem: impl Display) -> Self {
        Self::Setting { key: key.to_string(), problem: problem.to_string() }
    }
}
