//! The networks. A [`Model`] is what a trainer sees of one, and a [`Parser`] what a user does.
//!
//! ```no_run
//! use espalier_model::{Compute, Parser};
//!
//! let parser = Parser::load("runs/top/best".as_ref(), Compute::fastest_on(tch::Device::Cpu))?;
//! let words = parser.tokenizer().words("Directions to John's party");
//! let best = &parser.parse_words(&[&words], 1)[0][0];
//! println!("{} ({:.2})", best.tree, best.confidence);
//! # Ok::<(), espalier_model::ModelError>(())
//! ```

mod augmentation;
mod blueprint;
mod collator;
mod confidence;
mod encoder;
mod error;
mod flat;
mod folder;
mod frame;
mod head;
mod model;
mod network;
mod numbering;
mod origin;
mod parser;
mod softmax;
mod span;
mod tagger;
#[cfg(test)]
mod tests;
mod vote;
mod weights;

pub use augmentation::Augmenter;
pub use collator::{Collator, MicroBatch, Sample, Work};
pub use error::ModelError;
pub use espalier_torch_ext::{Compute, OutOfMemory, Precision};
pub use model::{Model, Snapshot};
pub use origin::Origin;
pub use parser::{Parse, Parser};
