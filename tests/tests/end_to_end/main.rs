//! Trains tiny models with the real binaries. One test binary, since each costs a link.

mod bad_input;
mod commands;
mod cuda_graphs;
mod fake_gpu;
mod hangs;
mod job_scripts;
mod logs;
mod out_of_memory;
mod parsing;
mod placement;
mod ranks;
mod resuming;
mod serving;
mod soak;
mod stopping;
mod stored;
mod supervisor;
mod training;
