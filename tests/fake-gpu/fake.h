// A libtorch_cuda.so that needs no GPU, so that a CPU can run the code that a GPU would.
//
// Its tensors say that they are on a GPU, and live in host memory. Like the real one, it refuses an
// operation on tensors of two devices, and has backward passes run on a thread for each device.
// It has none of CUDA's, cuDNN's or NCCL's own code, and nothing in it runs asynchronously.
#pragma once

#include <ATen/core/stack.h>
#include <c10/util/thread_name.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <sstream>
#include <string>
#include <vector>

inline std::vector<std::string> visible_gpus() {
  const char* chosen = std::getenv("CUDA_VISIBLE_DEVICES");
  std::istringstream list(chosen ? chosen : "0,1");
  std::vector<std::string> gpus;
  for (std::string gpu; std::getline(list, gpu, ',');) gpus.push_back(gpu);
  return gpus;
}

inline thread_local int current_gpu = 0;

inline std::atomic<int64_t> allocated_bytes = 0;
// Freed outside a capture. As in libtorch's allocator, a capture can neither use nor release them.
inline std::atomic<int64_t> cached_bytes = 0;

inline int64_t get_capacity() {
  const char* bytes = std::getenv("FAKE_GPU_MEMORY");
  return bytes ? std::atoll(bytes) : 80'000'000'000;
}

bool is_any_stream_capturing();

// The main thread, or the one that runs its backward passes.
inline bool is_training_thread() {
  return gettid() == getpid() || c10::getThreadName().starts_with("pt_autograd");
}

// The defined tensors among `values`, and in their lists.
inline std::vector<at::Tensor> collect_tensors(c10::ArrayRef<c10::IValue> values) {
  std::vector<at::Tensor> tensors;
  for (auto& value : values) {
    if (value.isTensor() && value.toTensor().defined()) tensors.push_back(value.toTensor());
    if (!value.isList()) continue;
    for (auto& tensor : collect_tensors(value.toListRef())) tensors.push_back(tensor);
  }
  return tensors;
}
