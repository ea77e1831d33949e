//! The layers. Each defines its padded form, and hands a ragged batch to its fused form in `cpu`.

mod attention;
mod classifier;
mod dropout;
mod embedding;
mod gelu;
mod linear;
mod lstm;
mod norm;
mod pooling;
mod spans;

pub use attention::{AttentionLayout, SelfAttention};
pub use classifier::{SpanClassifier, cross_entropy};
pub use dropout::Dropout;
pub use embedding::Embedding;
pub use gelu::gelu;
pub use linear::Linear;
pub use lstm::{BiLstm, LstmLayout};
pub use norm::LayerNorm;
pub(crate) use pooling::{Edge, Pooling, Source, Tap, length_bucket};
pub use spans::{SpanFeatures, SpanLayout, SpanProjection, SpanSelector};
