//! Turns signals into a flag that the training loop reads between steps.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};

use signal_hook::consts::{SIGINT, SIGTERM, SIGUSR1, SIGUSR2, SIGXFSZ};
use signal_hook::flag;

static STOP: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// Makes INT, TERM, USR1 and USR2 ask for a stop. A second Ctrl-C ends the process at once.
///
/// Call it first in `main`: until then, each of them is fatal.
pub fn install() -> io::Result<()> {
    let interrupted = Arc::new(AtomicBool::new(false));
    flag::register_conditional_default(SIGINT, Arc::clone(&interrupted))?;
    flag::register(SIGINT, interrupted)?;
    for signal in [SIGINT, SIGTERM, SIGUSR1, SIGUSR2] {
        flag::register(signal, Arc::clone(&STOP))?;
    }
    // A write past a limit on file size then fails with an error, which is reported.
    flag::register(SIGXFSZ, Arc::default()).map(drop)
}

/// Whether this rank has been asked to stop. The others may not have been: decide together.
pub fn stop_requested() -> bool {
    STOP.load(Ordering::Relaxed)
}
