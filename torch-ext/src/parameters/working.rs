//! Working weights: the copies of the master weights that padded layers read.
//!
//! Most are views of one flat copy in the compute precision. An *arranged* one is gathered from that
//! copy, to join parameters or to pad them for a faster kernel; its padding is never trained or saved.
//! Weight gradients are added to the flat fp32 gradient on a side stream, since nothing else in the
//! backward pass depends on them.

use std::sync::Arc;

use tch::{Device, Kind, Tensor};

use super::{ALIGNMENT, FlatParameters, Parameter, Weight};
use crate::autograd::register_backward;
use crate::cuda::SideStream;

/// In an arrangement, the index of the constant 0.
pub(crate) const ZERO_SLOT: i64 = -1;
/// In an arrangement, the index of a constant so negative that its sigmoid and exponential are 0.
pub(crate) const NEGATIVE_SLOT: i64 = -2;
const NEGATIVE_VALUE: f64 = -1e4;

/// Extends `dimension` of an arrangement's `indices` to `size` with `slot`.
pub(crate) fn pad_indices(indices: &Tensor, dimension: usize, size: usize, slot: i64) -> Tensor {
    let mut shape = indices.size();
    shape[dimension] = size as i64 - shape[dimension];
    Tensor::cat(
        &[indices, &Tensor::full(shape, slot, (Kind::Int64, Device::Cpu))],
        dimension as i64,
    )
}

pub(crate) struct WorkingWeight {
    pub value: Tensor,
    /// The master weight's gradient, or the whole flat gradient if the weight is arranged.
    gradient: Tensor,
    /// For an arranged weight, `[2, count]`: the offsets of its trained elements in `value` and in
    /// `gradient`. Otherwise it is empty.
    scatter_offsets: Tensor,
    gradient_stream: Arc<SideStream>,
}

type Arrange = Box<dyn FnOnce(&[Tensor]) -> Tensor>;

pub(super) struct Arrangement {
    pub source_ids: Vec<usize>,
    pub arrange: Arrange,
    pub weight: WorkingWeight,
}

/// All working weights of a model.
pub(super) struct WorkingCopy {
    dense_master: Tensor,
    /// `dense_master` in the compute precision, then the constants.
    flat: Tensor,
    /// Each arranged weight with its indices into `flat`. cuDNN needs each in a storage of its own.
    arranged: Vec<(Tensor, Tensor)>,
}

impl WorkingCopy {
    /// Allocates the copy, and points the working weights of `weights` and `arrangements` at it.
    pub fn new(
        parameters: &FlatParameters,
        kind: Kind,
        weights: &[(Parameter, Weight)],
        arrangements: Vec<Arrangement>,
    ) -> Self {
        let dense_master =
            FlatParameters::slice_entries(&parameters.values, parameters.dense_entries());
        let (device, length) = (dense_master.device(), (dense_master.numel() + ALIGNMENT) as i64);
        let flat = Tensor::zeros([length], (kind, device));
        let _ = flat.get(length + NEGATIVE_SLOT).fill_(NEGATIVE_VALUE);
        let gradients = parameters.gradients.as_ref();
        for (entry, weight) in weights.iter().filter(|(entry, _)| !entry.sparse) {
            let working =
                weight.working.as_ref().expect("a padded layer's weight has a working copy");
            working.bind(&entry.view_of(&flat), gradients.map(|flat| entry.view_of(flat)));
        }
        let build = |Arrangement { source_ids, arrange, weight }| {
            let get_indices = |id: usize| {
                let Parameter { range, shape, .. } = &weights[id].0;
                Tensor::arange_start(
                    range.start as i64,
                    range.end as i64,
                    (Kind::Int64, Device::Cpu),
                )
                .view(&shape[..])
            };
            let indices = arrange(&source_ids.into_iter().map(get_indices).collect::<Vec<_>>());
            let value = Tensor::empty(indices.size(), (kind, device));
            weight.bind(&value, gradients.map(Tensor::shallow_clone));
            let indices = indices.reshape(-1);
            if gradients.is_some() {
                let trained = indices.ge(0).nonzero().view(-1);
                let offsets = Tensor::stack(&[&trained, &indices.index_select(0, &trained)], 0);
                weight.scatter_offsets.shallow_clone().set_data(&offsets.to_device(device));
            }
            (value.view(-1), indices.to_device(device).remainder(length))
        };
        let arranged = arrangements.into_iter().map(build).collect();
        Self { dense_master, flat, arranged }
    }

    pub fn refresh(&self) {
        self.flat.narrow(0, 0, self.dense_master.numel() as i64).copy_(&self.dense_master);
        for (value, indices) in &self.arranged {
            let _ = self.flat.index_select_out(value, 0, indices);
        }
    }
}

impl WorkingWeight {
    /// A weight without values until the [`WorkingCopy`] is built.
    pub(super) fn new(device: Device, gradient_stream: Arc<SideStream>) -> Self {
        let [value, gradient, scatter_offsets] =
            [(); 3].map(|()| Tensor::empty([0], (Kind::Float, device)));
        Self { value, gradient, scatter_offsets, gradient_stream }
    }

    fn bind(&self, value: &Tensor, gradient: Option<Tensor>) {
        self.value.shallow_clone().set_data(value);
        if let Some(gradient) = gradient {
            self.gradient.shallow_clone().set_data(&gradient);
            let _ = self.value.set_requires_grad(true);
        }
    }

    /// The weight as a differentiable operand of libtorch's operations.
    pub fn read(&self) -> Tensor {
        let weight = self.clone();
        register_backward(self.value.detach(), &[&self.value], move |gradient| {
            weight.gradient_stream.run(&[&gradient], || weight.add_gradient(&gradient));
            Vec::new()
        })
    }

    /// `inputs · weightᵀ + bias` as a matrix of `kind`, which is that of `inputs` or fp32.
    pub fn apply_linear(&self, inputs: &Tensor, bias: Option<&Self>, kind: Kind) -> Tensor {
        let (rows, transposed) = (inputs.detach(), self.value.detach().tr());
        let outputs = match bias.map(|bias| bias.value.detach()) {
            Some(bias) if kind == rows.kind() => bias.addmm(&rows, &transposed),
            Some(bias) => multiply(&rows, &transposed, kind).g_add_(&bias),
            None => multiply(&rows, &transposed, kind),
        };
        let (weight, bias) = (self.clone(), bias.cloned());
        register_backward(outputs, &[inputs, &self.value], move |gradient| {
            let gradient = gradient.to_kind(rows.kind());
            weight.gradient_stream.run(&[&gradient, &rows], || {
                weight.add_product(&gradient.tr(), &rows);
                if let Some(bias) = bias {
                    // cuBLAS sums the rows faster than libtorch's reduction does.
                    let ones = Tensor::ones([1, rows.size()[0]], (rows.kind(), rows.device()));
                    bias.add_product(&ones, &gradient);
                }
            });
            vec![gradient.mm(&transposed.tr())]
        })
    }

    /// Adds `left · right` to the gradient, without rounding it to the compute precision.
    fn add_product(&self, left: &Tensor, right: &Tensor) {
        // libtorch may take an addend of one row for a bias, and choose another kernel for it.
        if self.is_arranged() || left.size()[0] == 1 {
            return self.add_gradient(&multiply(left, right, Kind::Float).view_as(&self.value));
        }
        let total = &self.gradient;
        let _ = match left.kind() {
            Kind::Float => total.addmm_out(total, left, right),
            _ => total.addmm_dtype_out(total, left, right, Kind::Float),
        };
    }

    fn add_gradient(&self, gradient: &Tensor) {
        let mut total = self.gradient.shallow_clone();
        if self.is_arranged() {
            let trained = gradient.view(-1).index_select(0, &self.scatter_offsets.get(0));
            let _ =
                total.index_add_(0, &self.scatter_offsets.get(1), &trained.to_kind(Kind::Float));
        } else {
            total += gradient;
        }
    }

    fn is_arranged(&self) -> bool {
        self.scatter_offsets.numel() > 0
    }
}

impl Clone for WorkingWeight {
    fn clone(&self) -> Self {
        let [value, gradient, scatter_offsets] =
            [&self.value, &self.gradient, &self.scatter_offsets].map(Tensor::shallow_clone);
        Self {
            value,
            gradient,
            scatter_offsets,
            gradient_stream: Arc::clone(&self.gradient_stream),
        }
    }
}

fn multiply(left: &Tensor, right: &Tensor, kind: Kind) -> Tensor {
    if kind == left.kind() { left.mm(right) } else { left.mm_dtype(right, kind) }
}
