//! Collects the parameters that layers register while a network is built, and then allocates them.

use std::cell::RefCell;
use std::sync::Arc;

use tch::{Device, Kind, Tensor};
use xxhash_rust::xxh3::xxh3_64;

use super::working::{Arrangement, WorkingCopy, WorkingWeight};
use super::{ALIGNMENT, FlatParameters, Init, Parameter, Weight};
use crate::compute::fuses_on;
use crate::cuda::{SideStream, Stream};
use crate::{Compute, autograd, cpu};

pub struct ParameterRegistry {
    compute: Compute,
    is_padded: bool,
    /// The initialisation seed, or `None` if the parameters are frozen.
    seed: Option<u64>,
    gradient_stream: Arc<SideStream>,
    /// Indexed by [`Weight::id`].
    parameters: RefCell<Vec<(Parameter, Weight)>>,
    arrangements: RefCell<Vec<Arrangement>>,
}

/// A layer's path in the network, which names its parameters.
#[derive(Clone)]
pub struct Scope<'a> {
    registry: &'a ParameterRegistry,
    path: String,
    pretrained: bool,
}

impl ParameterRegistry {
    /// For parameters to be trained. The caller must load those that are pretrained.
    pub fn for_training(compute: Compute, seed: u64) -> Self {
        let gradient_stream = Arc::new(SideStream::new(Stream::new(compute.device)));
        Self { seed: Some(seed), gradient_stream, ..Self::for_inference(compute) }
    }

    /// For frozen parameters, all of which the caller must load. Fused layers keep packed copies of
    /// them, so they must not change after the first forward pass.
    pub fn for_inference(compute: Compute) -> Self {
        cpu::keep_freed_memory();
        Self {
            compute: Compute { precision: compute.precision.resolve(compute.device), ..compute },
            is_padded: !fuses_on(compute.device),
            seed: None,
            gradient_stream: Arc::new(SideStream::new(None)),
            parameters: RefCell::default(),
            arrangements: RefCell::default(),
        }
    }

    pub fn scope(&self, name: &str) -> Scope<'_> {
        Scope { registry: self, path: name.to_owned(), pretrained: false }
    }

    /// The number of elements in the parameters that are registered so far.
    pub fn element_count(&self) -> usize {
        self.parameters.borrow().iter().map(|(entry, _)| entry.range.len()).sum()
    }

    /// Allocates the flat buffers, and makes each [`Weight`] a view of them. `values` are those of an
    /// equal network, to use in place of a new buffer.
    pub fn allocate(self, values: Option<Tensor>) -> FlatParameters {
        let mut parameters = self.parameters.into_inner();
        let mut ordered: Vec<_> = parameters.iter_mut().map(|(entry, _)| entry).collect();
        ordered.sort_by_key(|entry| (entry.sparse, entry.pretrained, entry.decay));
        let mut offset = 0;
        for entry in &mut ordered {
            entry.range = offset..offset + entry.range.len();
            offset = entry.range.end.next_multiple_of(ALIGNMENT);
        }
        let entries = ordered.into_iter().map(|entry| entry.clone()).collect();
        let values = values
            .unwrap_or_else(|| Tensor::zeros([offset as i64], (Kind::Float, self.compute.device)));
        assert_eq!(values.numel(), offset, "the values are those of another network");
        let gradients = self.seed.map(|_| values.zeros_like());
        for (entry, Weight { tensor, .. }) in &mut parameters {
            tensor.set_data(&entry.view_of(&values));
            if let Some((seed, gradients)) = self.seed.zip(gradients.as_ref()) {
                if !entry.pretrained {
                    tensor.copy_(&entry.draw_initial_value(seed));
                }
                *tensor = tensor.set_requires_grad(true);
                autograd::set_gradient(tensor, &entry.view_of(gradients));
            }
        }
        let mut flat = FlatParameters {
            entries,
            values,
            gradients,
            working_copy: None,
            gradient_stream: self.gradient_stream,
        };
        if self.is_padded {
            let (kind, arrangements) =
                (self.compute.precision.kind(), self.arrangements.into_inner());
            flat.working_copy = Some(WorkingCopy::new(&flat, kind, &parameters, arrangements));
        }
        flat
    }
}

impl Scope<'_> {
    pub fn child(&self, name: impl std::fmt::Display) -> Self {
        Self { path: format!("{}.{name}", self.path), ..*self }
    }

    /// Marks all that is registered within it as part of a pretrained encoder.
    pub fn pretrained(self) -> Self {
        Self { pretrained: true, ..self }
    }

    pub(crate) fn device(&self) -> Device {
        self.registry.compute.device
    }

    /// Whether layers take their padded form.
    pub(crate) fn is_padded(&self) -> bool {
        self.registry.is_padded
    }

    /// The weight has no values until [`ParameterRegistry::allocate`].
    pub fn register_parameter(&self, name: &str, shape: &[usize], init: Init) -> Weight {
        self.register(name, shape, init, false)
    }

    pub(crate) fn register(&self, name: &str, shape: &[usize], init: Init, sparse: bool) -> Weight {
        let entry = Parameter {
            name: self.child(name).path,
            range: 0..shape.iter().product(),
            shape: shape.iter().map(|&size| size as i64).collect(),
            pretrained: self.pretrained,
            decay: shape.len() > 1,
            sparse,
            init,
        };
        let mut parameters = self.registry.parameters.borrow_mut();
        let weight = Weight {
            id: parameters.len(),
            tensor: Tensor::empty([0], (Kind::Float, self.device())),
            compute: self.registry.compute,
            packed: Default::default(),
            working: self.is_padded().then(|| self.create_working_weight()),
        };
        parameters.push((entry, weight.clone()));
        weight
    }

    /// Registers a working weight whose elements come from `sources` in another arrangement.
    ///
    /// `arrange` gets an index tensor in the shape of each source. It joins and pads them as it would
    /// the values, using each index at most once, and marks constants with
    /// [`ZERO_SLOT`](super::ZERO_SLOT) and [`NEGATIVE_SLOT`](super::NEGATIVE_SLOT).
    pub(crate) fn register_arrangement(
        &self,
        sources: &[&Weight],
        arrange: impl FnOnce(&[Tensor]) -> Tensor + 'static,
    ) -> WorkingWeight {
        let weight = self.create_working_weight();
        self.registry.arrangements.borrow_mut().push(Arrangement {
            source_ids: sources.iter().map(|source| source.id).collect(),
            arrange: Box::new(arrange),
            weight: weight.clone(),
        });
        weight
    }

    fn create_working_weight(&self) -> WorkingWeight {
        WorkingWeight::new(self.device(), self.get_gradient_stream())
    }

    pub(crate) fn get_gradient_stream(&self) -> Arc<SideStream> {
        Arc::clone(&self.registry.gradient_stream)
    }

    /// A hash of the path.
    pub(crate) fn fingerprint(&self) -> u64 {
        xxh3_64(self.path.as_bytes())
    }
}
