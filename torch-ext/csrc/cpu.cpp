// libtorch's thread pool, and its matrix micro-kernels (oneDNN's, compiled at run time per shape).

#include <ATen/Parallel.h>
#include <ATen/native/CPUBlas.h>

#include "guard.h"

extern "C" const char* espalier_parallel(int64_t count, void* closure,
                                         void (*run)(void* closure, size_t task)) {
  return guarded([&] {
    at::parallel_for(0, count, 1, [&](int64_t first, int64_t end) {
      for (int64_t task = first; task < end; task++) run(closure, task);
    });
  });
}

extern "C" const char* espalier_tile(bool bf16, int64_t rows, int64_t columns, int64_t depth,
                                     const void* left, int64_t left_stride, const void* right,
                                     int64_t right_stride, float* out, int64_t out_stride,
                                     bool accumulate) {
  return guarded([&] {
    auto multiply = [&](auto element) {
      using Element = const decltype(element);
      at::native::cpublas::brgemm(rows, columns, depth, left_stride, right_stride, out_stride,
                                  accumulate, static_cast<Element*>(left),
                                  static_cast<Element*>(right), out, bf16);
    };
    bf16 ? multiply(at::BFloat16()) : multiply(0.f);
    // Any other operation may reconfigure Intel's tile registers before the next call.
    at::native::cpublas::brgemm_release(bf16);
  });
}
