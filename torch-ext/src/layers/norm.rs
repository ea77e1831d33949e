use tch::Tensor;

use crate::{Init, Scope, Weight};

pub struct LayerNorm {
    gain: Weight,
    bias: Weight,
    epsilon: f64,
}

impl LayerNorm {
    pub fn new(scope: &Scope, width: usize, epsilon: f64) -> Self {
        Self {
            gain: scope.register_parameter("weight", &[width], Init::Constant(1.0)),
            bias: scope.register_parameter("bias", &[width], Init::Constant(0.0)),
            epsilon,
        }
    }

    pub fn forward(&self, inputs: &Tensor) -> Tensor {
        let (gain, bias) = (self.gain.read(), self.bias.read());
        inputs.layer_norm(gain.size(), Some(&gain), Some(&bias), self.epsilon, false)
    }
}
