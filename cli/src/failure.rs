//! The one place that turns an error into a message and an exit code.

use std::io;

use espalier_common::corpus::CorpusError;
use espalier_model::OutOfMemory;

/// Something that the user can put right: a flag, a path or a file.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Usage(pub String);

/// An error for [`Usage`], formatted as by `format!`.
macro_rules! usage {
    ($($format:tt)*) => { anyhow::Error::from($crate::failure::Usage(format!($($format)*))) };
}
pub(crate) use usage;

/// Adds a hint to `error`.
pub fn explain_out_of_memory(error: &OutOfMemory) -> anyhow::Error {
    let alternative = if error.device.is_cuda() { "use --device cpu" } else { "lower --threads" };
    usage!("{error}; free memory on it, or {alternative}")
}

/// Prints the error, and gives its exit code.
pub fn report(error: &anyhow::Error) -> i32 {
    // Whoever reads our output, such as `head`, has seen enough.
    if error
        .downcast_ref::<io::Error>()
        .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
    {
        return 0;
    }
    eprintln!("error: {error:#}");
    if error.is::<Usage>() || error.is::<CorpusError>() { 2 } else { 1 }
}
