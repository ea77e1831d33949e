// Backward functions that call into Rust.

#include <torch/csrc/autograd/functions/utils.h>

#include "guard.h"

using namespace torch::autograd;

// Gets the output's gradient, which it then owns, and points to each input's or leaves it null.
// Returns null, or an error message that lives as long as `closure`.
using Backward = const char* (*)(void* closure, at::Tensor* gradient, const at::Tensor** inputs);
using Drop = void (*)(void* closure);

struct RustBackward final : Node {
  RustBackward(void* closure, Backward backward, Drop drop)
      : closure(closure, drop), backward(backward) {}

  variable_list apply(variable_list&& gradients) override {
    variable_list results(num_outputs());
    if (!gradients[0].defined()) return results;
    TORCH_CHECK(closure, "a fused operation can be differentiated only once");
    std::vector<const at::Tensor*> inputs(num_outputs());
    auto error = backward(closure.get(), new at::Tensor(gradients[0].contiguous()), inputs.data());
    TORCH_CHECK(!error, error);
    for (size_t input = 0; input < inputs.size(); input++) {
      if (inputs[input]) results[input] = *inputs[input];
    }
    closure.reset();
    return results;
  }

  std::unique_ptr<void, Drop> closure;
  Backward backward;
};

extern "C" const char* espalier_record(const at::Tensor* output, const at::Tensor* const* inputs,
                                       size_t count, void* closure, Backward backward, Drop drop) {
  return guarded([&] {
    auto node = std::make_shared<RustBackward>(closure, backward, drop);
    variable_list variables;
    for (size_t input = 0; input < count; input++) variables.push_back(*inputs[input]);
    if (!compute_requires_grad(variables)) return;
    node->set_next_edges(collect_next_edges(variables));
    set_history(*output, node);
  });
}

extern "C" const char* espalier_set_gradient(at::Tensor* leaf, const at::Tensor* gradient) {
  return guarded([&] { leaf->mutable_grad() = *gradient; });
}
