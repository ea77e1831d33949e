//! The Rust half of `csrc/guard.h`.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char};

/// What every function of the C++ shim returns: null, or the message of an exception.
#[must_use]
#[repr(transparent)]
pub(crate) struct Status(*const c_char);

impl Status {
    /// Panics on an exception, as tch does.
    #[track_caller]
    pub(crate) fn check(self) {
        if !self.0.is_null() {
            // SAFETY: the shim keeps the message alive until this thread's next failure.
            panic!("libtorch: {}", unsafe { CStr::from_ptr(self.0) }.to_string_lossy());
        }
    }
}
