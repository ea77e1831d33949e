// What the fake GPU's operations need to know of streams, captures and the trace.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

// One call of a CPU kernel, on views of the fake GPU's memory.
struct Operation {
  c10::OperatorHandle handle;
  // Host arguments, CPU tensors included, keep the values that they had in the capture.
  torch::jit::Stack arguments;
  std::vector<at::Tensor> outputs;
};

// Replaces the arguments on `stack` with the results.
void call_cpu_kernel(const c10::OperatorHandle& operation, torch::jit::Stack* stack);

// Whether the calling thread's current stream is part of a capture.
bool is_capturing();

// Call it before a captured operation writes to `tensor`. The end of the capture undoes the write.
void save_before_write(const at::Tensor& tensor);

void record_operation(Operation operation);

// Whether a copy to `destination` is to be dropped, which plants a stale index: see README.md.
bool is_upload_dropped(const at::Tensor& destination);

// Counts an operation in the trace, or in the graph that is being captured.
void count_operation(const std::string& name);

// While it is above 0, this thread's operations are part of one that was already counted.
inline thread_local int composite_depth = 0;
