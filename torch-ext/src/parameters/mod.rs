//! A model's parameters as views of one flat buffer, and their gradients as views of another, so
//! that one call reduces, measures or updates any range of them.

mod registry;
mod weight;
mod working;

use std::ops::Range;
use std::sync::Arc;

use tch::Tensor;
use xxhash_rust::xxh3::xxh3_64_with_seed;

pub use self::registry::{ParameterRegistry, Scope};
pub use self::weight::Weight;
use self::working::WorkingCopy;
pub(crate) use self::working::{NEGATIVE_SLOT, WorkingWeight, ZERO_SLOT, pad_indices};
use crate::cuda::SideStream;
use crate::memory::catch_allocation_failure;

/// Tensor cores need addresses and matrix dimensions that are multiples of this many elements.
pub(crate) const ALIGNMENT: usize = 8;

/// How a parameter starts.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Init {
    Constant(f32),
    /// Uniform between minus and plus this bound.
    Uniform(f32),
}

impl Init {
    /// For the weights of a layer with this many inputs.
    pub fn fan_in(inputs: usize) -> Self {
        Self::Uniform((inputs as f32).powf(-0.5))
    }
}

#[derive(Debug, Clone)]
pub struct Parameter {
    pub name: String,
    /// Its elements in the flat buffers. The start is aligned, and the gaps hold zeros.
    pub range: Range<usize>,
    pub shape: Vec<i64>,
    /// Whether it belongs to a pretrained encoder.
    pub pretrained: bool,
    /// Whether weight decay applies: to matrices, and not to biases or gains.
    pub decay: bool,
    /// Whether it is an embedding table `[rows, width]` of which a batch uses few rows.
    pub sparse: bool,
    init: Init,
}

impl Parameter {
    /// This parameter's part of a flat buffer, in its own shape.
    pub fn view_of(&self, flat: &Tensor) -> Tensor {
        flat.narrow(0, self.range.start as i64, self.range.len() as i64).view(&self.shape[..])
    }

    /// Depends on the seed and the name alone, so it is the same on every rank and device.
    fn draw_initial_value(&self, seed: u64) -> Tensor {
        let mut rng = fastrand::Rng::with_seed(xxh3_64_with_seed(self.name.as_bytes(), seed));
        let draw = |_| match self.init {
            Init::Constant(value) => value,
            Init::Uniform(bound) => bound * (2.0 * rng.f32() - 1.0),
        };
        Tensor::from_slice(&self.range.clone().map(draw).collect::<Vec<_>>()).view(&self.shape[..])
    }
}

/// The fp32 master weights and their gradients.
pub struct FlatParameters {
    entries: Vec<Parameter>,
    values: Tensor,
    gradients: Option<Tensor>,
    /// Present if the layers take their padded form.
    working_copy: Option<WorkingCopy>,
    gradient_stream: Arc<SideStream>,
}

impl FlatParameters {
    /// In buffer order: equal `(sparse, pretrained, decay)` are adjacent, and sparse tables come last.
    pub fn entries(&self) -> &[Parameter] {
        &self.entries
    }

    /// The entries before the first sparse table.
    pub fn dense_entries(&self) -> &[Parameter] {
        &self.entries[..self.entries.partition_point(|entry| !entry.sparse)]
    }

    pub fn sparse_entries(&self) -> &[Parameter] {
        &self.entries[self.dense_entries().len()..]
    }

    /// The part of a flat buffer that one or more adjacent `entries` occupy, with its last gap.
    pub fn slice_entries(flat: &Tensor, entries: &[Parameter]) -> Tensor {
        let end = entries[entries.len() - 1].range.end.next_multiple_of(ALIGNMENT);
        flat.slice(0, entries[0].range.start as i64, end as i64, 1)
    }

    /// A flat view of each parameter in `flat`. Together they are the buffer without its gaps.
    pub fn split_entries(&self, flat: &Tensor) -> Vec<Tensor> {
        self.entries.iter().map(|entry| entry.view_of(flat).view(-1)).collect()
    }

    pub fn element_count(&self) -> usize {
        self.entries.iter().map(|entry| entry.range.len()).sum()
    }

    /// Call [`Self::refresh_working_weights`] after writing to it.
    pub fn values(&self) -> &Tensor {
        &self.values
    }

    /// # Panics
    /// If the parameters are frozen.
    pub fn gradients(&self) -> &Tensor {
        self.gradients.as_ref().expect("frozen parameters have no gradients")
    }

    /// Whether the layers take padded batches.
    pub fn is_padded(&self) -> bool {
        self.working_copy.is_some()
    }

    /// Copies the master weights to those that the padded layers read.
    pub fn refresh_working_weights(&self) {
        if let Some(working_copy) = &self.working_copy {
            working_copy.refresh();
        }
    }

    /// Adds the gradient of the sum of `losses` to [`Self::gradients`].
    pub fn backward(&self, losses: &Tensor) {
        self.run_and_join(|| losses.sum(None).backward());
    }

    /// Runs two bodies that write to different tensors, concurrently on a GPU. The tensors that `side`
    /// uses from outside must live until this returns.
    pub fn run_concurrently(&self, main: impl FnOnce(), side: impl FnOnce()) {
        self.run_and_join(|| {
            self.gradient_stream.run(&[&self.values], side);
            main();
        });
    }

    /// Joins the side stream even if `body` runs out of memory, since a capture cannot end otherwise.
    fn run_and_join(&self, body: impl FnOnce()) {
        let result = catch_allocation_failure(body);
        self.gradient_stream.join();
        result.unwrap_or_else(|cause| panic!("{cause}"));
    }
}
