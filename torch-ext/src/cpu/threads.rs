//! Work shared among libtorch's own threads, with which a second pool would compete.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::sync::{Mutex, OnceLock};

use crate::memory::catch_allocation_failure;
use crate::shim::Status;

unsafe extern "C" {
    fn espalier_parallel(
        count: i64,
        closure: *mut c_void,
        run: unsafe extern "C" fn(*mut c_void, usize),
    ) -> Status;
}

/// Runs `work` on every task, in any order.
pub(crate) fn for_each<T: Send>(tasks: impl IntoIterator<Item = T>, work: impl Fn(T) + Sync) {
    unsafe extern "C" fn call(closure: *mut c_void, task: usize) {
        // SAFETY: this is `run` below, which outlives every call.
        unsafe { (*closure.cast::<&(dyn Fn(usize) + Sync)>())(task) }
    }

    if tch::get_num_threads() == 1 {
        return tasks.into_iter().for_each(work);
    }
    let tasks: Vec<_> = tasks.into_iter().map(|task| Mutex::new(Some(task))).collect();
    let failure = OnceLock::new();
    let mut run: &(dyn Fn(usize) + Sync) = &|index| {
        let task = tasks[index].lock().ok().and_then(|mut task| task.take());
        // A panic cannot unwind through OpenMP, so the calling thread raises it again.
        if let Err(cause) = catch_allocation_failure(|| work(task.expect("each task runs once"))) {
            failure.get_or_init(|| cause);
        }
    };
    // SAFETY: the shim returns once every task has run.
    unsafe { espalier_parallel(tasks.len() as i64, (&raw mut run).cast(), call) }.check();
    if let Some(cause) = failure.get() {
        panic!("{cause}");
    }
}
