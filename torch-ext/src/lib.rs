//! What tch lacks. Knows nothing of parsing.
//!
//! A layer has two forms that compute the same function. The *fused* form, in `cpu`, runs on ragged
//! batches with fp32 activations. The *padded* form is made of libtorch's operations, has static
//! shapes, and runs on a GPU with [working weights](Weight). In both, activations are matrices with
//! one row for each item, and a [`SequenceLayout`] gives the rows of each sequence.

mod adamw;
mod autograd;
mod batch;
mod compute;
mod cpu;
pub mod cuda;
mod host;
mod layers;
mod layout;
mod memory;
mod parameters;
mod shim;

pub use adamw::{AdamW, AdamWState, StepScalars, squared_norm};
pub use batch::{DeviceBatch, Field, IGNORE_INDEX, IndexBuffer, upload_indices};
pub use compute::{Compute, Precision, without_fusion};
pub use host::{OnHost, on_host};
pub use layers::*;
pub use layout::SequenceLayout;
pub use memory::{OutOfMemory, catch_out_of_memory, check_allocation, is_caught_panic};
pub use parameters::{FlatParameters, Init, Parameter, ParameterRegistry, Scope, Weight};
