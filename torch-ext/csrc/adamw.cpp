// libtorch's fused AdamW, with the learning rate in a tensor so that a CUDA graph can replay it.

#include <ATen/ops/_fused_adamw.h>

#include "guard.h"

struct AdamW {
  double beta1, beta2, weight_decay, epsilon;
};

struct Operands {
  const at::Tensor *values, *gradients, *exp_avg, *exp_avg_sq;
  const at::Tensor *learning_rate, *step, *grad_scale, *found_inf;
};

extern "C" const char* espalier_adamw(const AdamW* options, const Operands* operands) {
  return guarded([&] {
    auto [values, gradients, exp_avg, exp_avg_sq, learning_rate, step, grad_scale, found_inf] = *operands;
    at::_fused_adamw_({*values}, {*gradients}, {*exp_avg}, {*exp_avg_sq}, {}, {*step}, *learning_rate,
                      options->beta1, options->beta2, options->weight_decay, options->epsilon,
                      /*amsgrad=*/false, /*maximize=*/false, *grad_scale, *found_inf);
  });
}
