//! Everything that needs neither libtorch nor MPI.

pub mod chart;
pub mod check;
pub mod config;
pub mod corpus;
pub mod demo;
pub mod limits;
pub mod metrics;
pub mod parallel;
pub mod sampler;
pub mod text;
pub mod tree;
