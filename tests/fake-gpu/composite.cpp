// Operations that only CUDA has, or that it runs as one call where a CPU composes them from many.

#include <ATen/ATen.h>
#include <ATen/SDPBackend.h>
#include <ATen/native/transformers/attention.h>
#include <ATen/ops/lstm_native.h>
#include <ATen/ops/scaled_dot_product_attention_native.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/library.h>

#include "capture.h"

namespace {

using namespace at;
using namespace torch::autograd;

// An identity at the inputs or at the output of a composite operation. Its backward pass marks where
// the composite's backward pass ends or begins.
struct Boundary : Function<Boundary> {
  static variable_list forward(AutogradContext* context, TensorList tensors, std::string name, bool is_output) {
    context->saved_data["name"] = name;
    context->saved_data["is_output"] = is_output;
    return tensors.vec();
  }

  static variable_list backward(AutogradContext* context, variable_list gradients) {
    bool is_output = context->saved_data["is_output"].toBool();
    if (is_output) count_operation(context->saved_data["name"].toStringRef() + "_backward");
    composite_depth += is_output ? 1 : -1;
    gradients.resize(gradients.size() + 2);
    return gradients;
  }
};

// Counts `body` as one operation, and its backward pass as another.
template <class Body>
Tensor run_composite(const std::string& name, TensorList inputs, Body body) {
  count_operation(name);
  composite_depth++;
  auto restore_depth = c10::make_scope_exit([] { composite_depth--; });
  variable_list output = {body(Boundary::apply(inputs, name, false))};
  return Boundary::apply(TensorList(output), name, true)[0];
}

// Its callers use the output sequence only.
std::tuple<Tensor, Tensor, Tensor> run_lstm(const Tensor& input, TensorList state, TensorList weights,
                                            bool has_biases, int64_t layer_count, double dropout, bool train,
                                            bool is_bidirectional, bool is_batch_first) {
  for (auto& weight : weights) {
    bool is_flat = weight.is_alias_of(weights[0]) && weights[0].storage_offset() == 0;
    TORCH_CHECK(is_flat, "cuDNN would copy LSTM weights that do not start one storage");
  }
  auto inputs = weights.vec();
  inputs.push_back(input);
  auto output = run_composite("lstm", inputs, [&](variable_list inputs) {
    return std::get<0>(native::lstm(inputs.back(), state, TensorList(inputs).slice(0, weights.size()),
                                    has_biases, layer_count, dropout, train, is_bidirectional, is_batch_first));
  });
  return {output, state[0], state[1]};
}

Tensor run_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                     const std::optional<Tensor>& mask, double dropout, bool is_causal,
                     std::optional<double> scale, bool enable_gqa) {
  return run_composite("attention", {query, key, value}, [&](variable_list inputs) {
    return native::scaled_dot_product_attention(inputs[0], inputs[1], inputs[2], mask, dropout, is_causal,
                                                scale, enable_gqa);
  });
}

// Without cuDNN, libtorch's LSTM calls this on a GPU. It has no CPU kernel.
std::tuple<Tensor, Tensor, Tensor> cell_step(const Tensor& from_input, const Tensor& from_state,
                                             const Tensor& cell, const std::optional<Tensor>& bias,
                                             const std::optional<Tensor>& other_bias) {
  auto gates = (from_input + from_state + *bias + *other_bias).chunk(4, 1);
  auto next = gates[1].sigmoid() * cell + gates[0].sigmoid() * gates[2].tanh();
  return {gates[3].sigmoid() * next.tanh(), next, Tensor()};
}

int64_t plain_attention(const Tensor&, const Tensor&, const Tensor&, const std::optional<Tensor>&,
                        double, bool, std::optional<double>, bool) {
  return static_cast<int64_t>(SDPBackend::math);
}

Tensor multiply_to_dtype(const Tensor& left, const Tensor& right, ScalarType dtype) {
  TORCH_CHECK(left.dtype() == right.dtype(), "the factors of a product must have one dtype");
  return left.to(dtype).mm(right.to(dtype));
}

Tensor& add_product_to_dtype(const Tensor& addend, const Tensor& left, const Tensor& right, ScalarType dtype,
                             const Scalar& beta, const Scalar& alpha, Tensor& out) {
  return out.copy_(addend * beta + multiply_to_dtype(left, right, dtype) * alpha);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, AutogradCUDA, library) {
  library.impl("lstm.input", run_lstm);
  library.impl("scaled_dot_product_attention", run_attention);
  library.impl("_thnn_fused_lstm_cell", cell_step);
  native::_fused_sdp_choice_stub.set_cuda_dispatch_ptr(plain_attention);
}

TORCH_LIBRARY_IMPL(aten, CPU, library) {
  library.impl("mm.dtype", multiply_to_dtype);
  library.impl("addmm.dtype_out", add_product_to_dtype);
}
