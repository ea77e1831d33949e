//! From scores of spans to the best valid trees (Pasupat et al. 2019, "Span-based Hierarchical
//! Semantic Parsing for Task-Oriented Dialog").
//!
//! A tree scores the sum of its brackets' node scores and edge log-probabilities. The `coarse` chart
//! covers every span with node scores alone, which bounds every full score from above; the `fine`
//! chart knows labels and edges, and sees only the brackets that the bound cannot rule out.

mod coarse;
mod decode;
mod fine;
mod grammar;
mod nesting;
mod scores;

pub use decode::{BatchScores, Decoder, EdgeQuery, Rival, decode_against};
pub use grammar::{Bracket, ChainId, Grammar, LabelId};
pub use scores::{GroupMaxima, NodeScores, Scored, span_count, span_index, spans};
