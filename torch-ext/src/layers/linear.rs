use tch::{Kind, Tensor};

use crate::{Init, Scope, Weight, cpu};

pub struct Linear {
    /// `[outputs, inputs]`
    pub(super) weight: Weight,
    bias: Option<Weight>,
}

impl Linear {
    /// A layer that starts as PyTorch's does, but for a bias of 0.
    pub fn new(scope: &Scope, input_width: usize, output_width: usize) -> Self {
        let (weight, bias) = (Init::fan_in(input_width), Some(Init::Constant(0.0)));
        Self::with_init(scope, input_width, output_width, weight, bias)
    }

    pub fn with_init(
        scope: &Scope,
        input_width: usize,
        output_width: usize,
        weight: Init,
        bias: Option<Init>,
    ) -> Self {
        Self {
            weight: scope.register_parameter("weight", &[output_width, input_width], weight),
            bias: bias.map(|bias| scope.register_parameter("bias", &[output_width], bias)),
        }
    }

    /// `[rows, inputs]` to `[rows, outputs]`.
    pub fn forward(&self, inputs: &Tensor) -> Tensor {
        self.forward_to_kind(inputs, inputs.kind())
    }

    /// Like [`Self::forward`], with a result in fp32 at any precision.
    pub fn compute_logits(&self, inputs: &Tensor) -> Tensor {
        self.forward_to_kind(inputs, Kind::Float)
    }

    fn forward_to_kind(&self, inputs: &Tensor, kind: Kind) -> Tensor {
        let bias = self.bias.as_ref();
        match &self.weight.working {
            Some(weight) => {
                weight.apply_linear(inputs, bias.and_then(|bias| bias.working.as_ref()), kind)
            }
            None => cpu::linear::forward(inputs, &self.weight, bias.map(|bias| &bias.tensor)),
        }
    }

    pub(super) fn get_bias(&self) -> &Weight {
        self.bias.as_ref().expect("the layer was built with a bias")
    }
}
