//! Memory that is fast to get, step after step.
#![allow(unsafe_code)]

use std::ops::{Deref, DerefMut};
use std::sync::Once;

use super::pack::Line;
use crate::shim::Status;

unsafe extern "C" {
    safe fn espalier_allocate_with_malloc() -> Status;
}

/// Left alone, glibc returns each step's activations to the kernel and faults them in again.
pub(crate) fn keep_freed_memory() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        // SAFETY: these only set limits.
        unsafe {
            libc::mallopt(libc::M_MMAP_MAX, 0);
            libc::mallopt(libc::M_TRIM_THRESHOLD, i32::MAX);
        }
        espalier_allocate_with_malloc().check();
    });
}

/// Returns the freed memory to the kernel. Under a limit on the address space, a heap that has grown to
/// the limit leaves no room for thread stacks or for oneDNN's kernels.
pub(crate) fn release_freed_memory() {
    // SAFETY: it has no preconditions.
    unsafe { libc::malloc_trim(0) };
}

/// Plain numbers that hold anything until they are written, starting on a cache line. Like a tensor,
/// they avoid aligned allocation.
pub(super) struct Scratch<T> {
    block: *mut libc::c_void,
    values: *mut [T],
}

// SAFETY: it owns its block, as a `Box` would.
unsafe impl<T: Send> Send for Scratch<T> {}
unsafe impl<T: Sync> Sync for Scratch<T> {}

impl<T: Copy> Scratch<T> {
    pub fn new(count: usize) -> Self {
        let bytes = count * size_of::<T>() + align_of::<Line>();
        // SAFETY: any size may be asked for.
        let block = unsafe { libc::malloc(bytes) };
        assert!(!block.is_null(), "cannot allocate {bytes} bytes of host memory");
        let first = block.map_addr(|address| address.next_multiple_of(align_of::<Line>()));
        Self { block, values: std::ptr::slice_from_raw_parts_mut(first.cast(), count) }
    }
}

impl<T> Deref for Scratch<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the values lie within the block, which lives as long as `self`.
        unsafe { &*self.values }
    }
}

impl<T> DerefMut for Scratch<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as above.
        unsafe { &mut *self.values }
    }
}

impl<T> Drop for Scratch<T> {
    fn drop(&mut self) {
        // SAFETY: the block came from `malloc`, and is freed only here.
        unsafe { libc::free(self.block) }
    }
}
