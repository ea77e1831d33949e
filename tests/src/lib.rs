//! Runs the real binaries, under real `mpirun`, on tiny models in temporary folders.
//!
//! A [`Project`] is a folder with a config and a corpus. A [`Launch`] is a command for one run in
//! it, a [`Job`] that command while it runs, and a [`Run`] what it left in its run folder.
//!
//! Cargo does not build the binaries for this crate, so run `make build` first, as `make test` does.

mod job;
mod launch;
mod mock_gpu;
mod models;
mod project;
mod run;

pub use job::{Ended, Job, Process, wait_until};
pub use launch::{Launch, binary};
pub use mock_gpu::{on_gpus, run_on_gpus};
pub use models::every_model;
pub use project::Project;
pub use run::{Run, assert_close, number};
