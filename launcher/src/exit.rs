//! How the launcher ends: the one place that maps errors to exit codes, and prints each once.

use espalier_worker::Error;
use espalier_worker::world::Launch;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Done = 0,
    Failed = 1,
    /// Bad usage, config or data: trying again cannot help.
    Refused = 2,
    /// `EX_TEMPFAIL`: the same command goes on from the checkpoint.
    Stopped = 75,
}

impl Exit {
    pub fn from_code(code: i32) -> Option<Self> {
        [Self::Done, Self::Failed, Self::Refused, Self::Stopped]
            .into_iter()
            .find(|&exit| exit as i32 == code)
    }
}

/// Prints an error that every rank has.
pub fn print_error(error: Error) -> Exit {
    if speaks() {
        eprintln!("error: {error}");
    }
    match error {
        Error::Refused(_) => Exit::Refused,
        Error::Failed(_) => Exit::Failed,
    }
}

/// Prints help, the version or a usage error.
pub fn print_usage(usage: &clap::Error) -> Exit {
    if speaks() {
        // A closed pipe is the reader's choice.
        let _ = usage.print();
    }
    if usage.use_stderr() { Exit::Refused } else { Exit::Done }
}

/// Asks the environment, which knows the rank even when MPI does not.
fn speaks() -> bool {
    Launch::from_environment().is_none_or(|launch| launch.rank == 0 || launch.size == 1)
}
