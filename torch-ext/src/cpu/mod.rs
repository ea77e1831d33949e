//! The layers' fused forms. Matrix products run on libtorch's micro-kernels; what lies between
//! them is done in single passes that the compiler vectorises for each instruction set.

pub(crate) mod adamw;
mod allocator;
pub(crate) mod attention;
#[cfg(target_arch = "x86_64")]
mod bf16;
pub(crate) mod chosen_spans;
pub(crate) mod cross_entropy;
pub(crate) mod dropout;
mod lanes;
pub(crate) mod linear;
pub(crate) mod lstm;
mod memory;
mod pack;
pub(crate) mod pooling;
mod product;
mod small;
mod threads;

pub(crate) use allocator::{keep_freed_memory, release_freed_memory};
pub(crate) use memory::{floats, get_indices};
pub(crate) use pack::has_bf16;
pub(crate) use product::Packed;
