//! Why a run cannot go on, and how every rank comes to know it.

use std::io;
use std::path::Path;

use espalier_common::config::{Config, ConfigError};
use espalier_common::corpus::CorpusError;
use espalier_model::{ModelError, OutOfMemory};
use serde::{Deserialize, Serialize};

use crate::world::{CheckError, JoinError, PlaceError, World};

pub(crate) type Result<T> = std::result::Result<T, Error>;

/// [`train`](crate::train) gives every rank the same one, so one rank should print it.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum Error {
    /// The config, the data or the run folder is at fault, and running again will not help.
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    Failed(String),
}

impl Error {
    pub(crate) fn writing(path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| {
            let remedy = "put that right and run the same command again";
            Self::Failed(format!("cannot write {}: {cause}; {remedy}", path.display()))
        }
    }

    pub(crate) fn reading(path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| Self::Failed(format!("cannot read {}: {cause}", path.display()))
    }
}

macro_rules! refusals {
    ($($cause:ty),*) => {$(
        impl From<$cause> for Error {
            fn from(error: $cause) -> Self {
                Self::Refused(error.to_string())
            }
        }
    )*};
}

refusals!(ConfigError, CorpusError, JoinError, ModelError, PlaceError);

impl From<CheckError> for Error {
    fn from(error: CheckError) -> Self {
        match error {
            CheckError::Place(error) => error.into(),
            CheckError::WrongSum { .. } => Self::Failed(error.to_string()),
        }
    }
}

/// The exit code of an [`Error::Refused`], after which a supervisor does not restart the job.
const REFUSED_EXIT_CODE: u8 = 2;

/// Ends the job when this rank cannot do with less memory. The others may be inside a collective.
pub(crate) fn abort_out_of_memory(world: &World, config: &Config, error: &OutOfMemory) -> ! {
    let (rank, key) = (world.name(world.rank()), config.model.find_largest_size_key());
    let message =
        format!("{rank}: {error}; free memory on it, or choose a smaller model with {key}");
    world.abort(message, REFUSED_EXIT_CODE)
}

/// Fails on all ranks alike if `result` is an error on any. Every rank must call it.
pub fn agree<T>(world: &World, result: Result<T>) -> Result<T> {
    let errors = world.gather(result.as_ref().err().cloned());
    let Some((rank, mut error)) = (0..).zip(errors).find_map(|(at, error)| Some((at, error?)))
    else {
        return result;
    };
    if rank > 0 {
        let (Error::Refused(message) | Error::Failed(message)) = &mut error;
        *message = format!("{}: {message}", world.name(rank));
    }
    Err(error)
}
