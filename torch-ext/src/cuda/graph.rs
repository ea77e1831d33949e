//! CUDA graphs: kernels that are recorded once, with their addresses and host arguments, and then
//! launched in one call.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::memory::catch_allocation_failure;
use crate::shim::Status;

unsafe extern "C" {
    safe fn espalier_create_graph_pool(pool: &mut GraphPool) -> Status;
    safe fn espalier_create_graph(graph: &mut *mut c_void) -> Status;
    fn espalier_begin_capture(graph: *mut c_void, pool: &GraphPool) -> Status;
    fn espalier_end_capture(graph: *mut c_void) -> Status;
    fn espalier_replay_graph(graph: *mut c_void) -> Status;
    fn espalier_destroy_graph(graph: *mut c_void) -> Status;
}

static IS_CAPTURING: AtomicBool = AtomicBool::new(false);

/// Whether any thread is inside [`CudaGraph::capture`].
pub fn is_capturing() -> bool {
    IS_CAPTURING.load(Ordering::Relaxed)
}

/// Sets [`is_capturing`] while it lives.
struct CaptureFlag;

impl CaptureFlag {
    fn raise() -> Self {
        IS_CAPTURING.store(true, Ordering::Relaxed);
        Self
    }
}

impl Drop for CaptureFlag {
    fn drop(&mut self) {
        IS_CAPTURING.store(false, Ordering::Relaxed);
    }
}

/// The memory that several graphs share for their temporaries. It cannot be used again once all of
/// its graphs are dropped.
#[repr(C)]
pub struct GraphPool([u64; 2]);

impl GraphPool {
    pub fn create() -> Self {
        let mut pool = Self([0; 2]);
        espalier_create_graph_pool(&mut pool).check();
        pool
    }
}

/// Drop all graphs together: libtorch may free a cuBLAS workspace that the others use.
pub struct CudaGraph(*mut c_void);

impl CudaGraph {
    /// Records the kernels that `body` queues on the current stream, which must not be the default
    /// one. None of them runs. `body` must write its results to tensors that already exist, and all
    /// tensors that it uses must outlive the graph.
    pub fn capture(pool: &GraphPool, body: impl FnOnce()) -> Self {
        let _flag = CaptureFlag::raise();
        let mut handle = ptr::null_mut();
        espalier_create_graph(&mut handle).check();
        let graph = Self(handle);
        // SAFETY: `handle` is live until `graph` is dropped.
        unsafe { espalier_begin_capture(handle, pool) }.check();
        // The stream is unusable until the capture ends, so it ends after a failed allocation too.
        let result = catch_allocation_failure(body);
        // SAFETY: as above.
        unsafe { espalier_end_capture(handle) }.check();
        result.map_or_else(|cause| panic!("{cause}"), |()| graph)
    }

    /// Queues the kernels on the current stream. Dropout draws from the generator's current state.
    pub fn replay(&self) {
        // SAFETY: the handle is live.
        unsafe { espalier_replay_graph(self.0) }.check();
    }
}

impl Drop for CudaGraph {
    fn drop(&mut self) {
        // SAFETY: the handle is live, and is not used again.
        unsafe { espalier_destroy_graph(self.0) }.check();
    }
}
