// at::cuda::CUDAGraph, resolved at run time so that the build needs neither CUDA's headers nor
// libtorch_cuda.so. A mangled name encodes its signature, so an incompatible libtorch fails the lookup.

#include <dlfcn.h>

#include <cstddef>
#include <memory>
#include <stdexcept>
#include <utility>

#include "guard.h"

using PoolId = std::pair<unsigned long long, unsigned long long>;

// Storage for an at::cuda::CUDAGraph, which is far smaller.
struct alignas(std::max_align_t) Graph {
  std::byte storage[4096];
};

// cudaStreamCaptureModeThreadLocal: other threads may use the GPU during a capture.
constexpr int THREAD_LOCAL_CAPTURE = 1;

template <typename Function>
static Function* find_symbol(const char* name) {
  void* address = dlsym(RTLD_DEFAULT, name);
  if (!address) throw std::runtime_error(std::string("libtorch_cuda.so lacks ") + name);
  return reinterpret_cast<Function*>(address);
}

extern "C" const char* espalier_create_graph_pool(unsigned long long pool[2]) {
  return guarded([&] {
    auto id = find_symbol<PoolId()>("_ZN2at4cuda17graph_pool_handleEv")();
    pool[0] = id.first, pool[1] = id.second;
  });
}

extern "C" const char* espalier_create_graph(Graph** graph) {
  return guarded([&] {
    auto storage = std::make_unique<Graph>();
    find_symbol<void(Graph*, bool)>("_ZN2at4cuda9CUDAGraphC1Eb")(storage.get(), /*keep_graph=*/false);
    *graph = storage.release();
  });
}

extern "C" const char* espalier_begin_capture(Graph* graph, const unsigned long long pool[2]) {
  return guarded([&] {
    find_symbol<void(Graph*, PoolId, int)>(
        "_ZN2at4cuda9CUDAGraph13capture_beginESt4pairIyyE21cudaStreamCaptureMode")(
        graph, {pool[0], pool[1]}, THREAD_LOCAL_CAPTURE);
  });
}

extern "C" const char* espalier_end_capture(Graph* graph) {
  return guarded([&] { find_symbol<void(Graph*)>("_ZN2at4cuda9CUDAGraph11capture_endEv")(graph); });
}

extern "C" const char* espalier_replay_graph(Graph* graph) {
  return guarded([&] {
    static const auto replay = find_symbol<void(Graph*)>("_ZN2at4cuda9CUDAGraph6replayEv");
    replay(graph);
  });
}

extern "C" const char* espalier_destroy_graph(Graph* graph) {
  return guarded([&] {
    find_symbol<void(Graph*)>("_ZN2at4cuda9CUDAGraphD1Ev")(graph);
    delete graph;
  });
}
