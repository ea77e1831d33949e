//! One rank's life. Knows nothing of which model it trains.
//!
//! Every rank is a `trainer`, which takes steps. Rank 0 is also the `chief`, which evaluates, keeps
//! the run folder and says when the run ends. `train` holds the loop that joins the two.

mod chief;
mod error;
mod inputs;
mod logs;
mod run_folder;
mod start;
mod train;
mod trainer;
pub mod world;

pub use error::{Error, agree};
pub use start::dry_run;
pub use train::{Outcome, train};
