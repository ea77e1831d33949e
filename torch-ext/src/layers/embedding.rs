use std::sync::Arc;

use tch::{Kind, Tensor};

use crate::autograd::register_backward;
use crate::cuda::SideStream;
use crate::{Init, Scope, Weight};

/// An embedding table `[rows, width]`, whose backward pass touches only the rows that were read.
pub struct Embedding {
    weight: Weight,
    gradient_stream: Arc<SideStream>,
}

impl Embedding {
    pub fn new(scope: &Scope, row_count: usize, width: usize, init: Init) -> Self {
        Self::register(scope, [row_count, width], init, false)
    }

    /// A table so large that only the rows which a batch uses are reduced and updated.
    pub fn sparse(scope: &Scope, row_count: usize, width: usize, init: Init) -> Self {
        Self::register(scope, [row_count, width], init, true)
    }

    fn register(scope: &Scope, shape: [usize; 2], init: Init, is_sparse: bool) -> Self {
        Self {
            weight: scope.register("weight", &shape, init, is_sparse),
            gradient_stream: scope.get_gradient_stream(),
        }
    }

    /// `[indices, width]`
    pub fn forward(&self, indices: &Tensor) -> Tensor {
        let Weight { tensor, compute, working, .. } = &self.weight;
        let kind = if working.is_some() { compute.precision.kind() } else { Kind::Float };
        let rows = tensor.detach().index_select(0, indices).to_kind(kind);
        let (table, indices, stream) =
            (tensor.shallow_clone(), indices.shallow_clone(), Arc::clone(&self.gradient_stream));
        register_backward(rows, &[tensor], move |gradient| {
            stream.run(&[&gradient, &indices], || {
                drop(table.grad().index_add_(0, &indices, &gradient.to_kind(Kind::Float)))
            });
            Vec::new()
        })
    }

    /// The whole table in fp32. Not differentiable.
    pub fn get_table(&self) -> Tensor {
        self.weight.tensor.detach()
    }
}
