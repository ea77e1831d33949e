//! Ends the whole job from any thread of any rank, with one message however many ranks fail.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::fmt::Display;
use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{panic, thread};

use espalier_torch_ext::{cuda, is_caught_panic};

use super::host;
use super::mpi::{self, Mpi, Note};

/// Long enough for a note to cross the network.
const ELECTION: Duration = Duration::from_millis(400);
/// How long a rank that leaves the message to another waits to be ended by it.
const DEFERRAL: Duration = Duration::from_secs(10);

pub fn abort(mpi: Option<&Mpi>, message: impl Display, code: u8) -> ! {
    static ABORTING: AtomicBool = AtomicBool::new(false);
    if ABORTING.swap(true, Ordering::Relaxed) || mpi.is_some_and(|mpi| !speaks_for_all(mpi)) {
        thread::sleep(DEFERRAL);
    }
    // One write keeps the line whole; and the job must end even if stderr is closed.
    let _ = io::stderr().write_all(format!("error: {message}\n").as_bytes());
    match mpi {
        Some(mpi) => mpi.abort(code),
        None => mpi::exit(code),
    }
}

/// The first rank to fail speaks; of several that fail together, the lowest.
fn speaks_for_all(mpi: &Mpi) -> bool {
    // MPI may only fetch a message during the probe before the one that reports it.
    if (0..3).any(|_| !mpi.heard(Note::Failing).is_empty()) {
        return false;
    }
    mpi.announce(Note::Failing);
    let began = Instant::now();
    while began.elapsed() < ELECTION {
        if mpi.heard(Note::Failing).iter().any(|&rank| rank < mpi.rank()) {
            return false;
        }
        thread::sleep(ELECTION / 50);
    }
    true
}

/// Without this, the other ranks would wait for the one that panicked.
pub fn abort_on_panic(mpi: Option<&'static Mpi>) {
    panic::set_hook(Box::new(move |panic| {
        if is_caught_panic(panic) {
            return;
        }
        let mut text = panic.to_string();
        let backtrace = Backtrace::capture();
        if backtrace.status() == BacktraceStatus::Captured {
            text = format!("{text}\n{backtrace}");
        } else if let Some(frames) = text.find("Exception raised from") {
            // libtorch appends dozens of C++ frames to its errors.
            text.truncate(frames);
        }
        if cuda::is_capturing() {
            text += "\nThis happened during the capture of a CUDA graph; set train.cuda_graphs to false";
        }
        abort(mpi, format!("rank {} on {} {text}", mpi.map_or(0, Mpi::rank), host::name()), 1)
    }));
}
