use tch::Tensor;

/// `x·Φ(x)`, with the normal distribution's Φ.
pub fn gelu(inputs: &Tensor) -> Tensor {
    inputs.gelu("none")
}
