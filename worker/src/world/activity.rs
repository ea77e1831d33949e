//! What a rank is doing, as far as its watchdog can tell.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

#[derive(Default)]
pub struct Activity {
    moves: AtomicUsize,
    waits: AtomicUsize,
    long_tasks: AtomicUsize,
}

impl Activity {
    /// Runs a collective.
    pub fn waiting<T>(&self, collective: impl FnOnce() -> T) -> T {
        self.during(&self.waits, collective)
    }

    /// Runs work that may rightly outlast the timeout.
    pub fn busy<T>(&self, work: impl FnOnce() -> T) -> T {
        self.during(&self.long_tasks, work)
    }

    fn during<T>(&self, open: &AtomicUsize, work: impl FnOnce() -> T) -> T {
        self.moves.fetch_add(1, Relaxed);
        open.fetch_add(1, Relaxed);
        let result = work();
        self.moves.fetch_add(1, Relaxed);
        open.fetch_sub(1, Relaxed);
        result
    }

    /// Changes whenever the rank gets anywhere.
    pub fn moves(&self) -> usize {
        self.moves.load(Relaxed)
    }

    pub fn is_waiting(&self) -> bool {
        self.waits.load(Relaxed) > 0
    }

    pub fn is_busy(&self) -> bool {
        self.long_tasks.load(Relaxed) > 0
    }
}
