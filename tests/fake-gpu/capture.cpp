// Streams, events and CUDA graphs.
//
// A captured operation runs, since its result has a shape, but its writes are undone when the capture
// ends. A replay repeats the operations on the same memory, with the same host arguments.

#include "capture.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <fstream>
#include <map>
#include <mutex>
#include <set>

#include "fake.h"

enum cudaStreamCaptureMode { cudaStreamCaptureModeThreadLocal = 1 };

namespace {

using namespace at;

struct Recording {
  std::vector<Operation> operations;
  // The counted operations, each after a space.
  std::string names;
};

struct Capture {
  Recording* recording;
  StreamId origin;
  // The streams that have waited for the origin, and those of them that it has not waited for since.
  std::set<StreamId> forked, unjoined;
  std::map<const void*, std::pair<Storage, std::string>> saved_contents;
  Tensor generator_state;
};

struct FakeEvent {
  StreamId stream;
  bool is_captured;
};

std::recursive_mutex mutex;
std::optional<Capture> capture;
std::set<const Recording*> recordings;
std::set<unsigned long long> released_pools;
std::map<unsigned long long, int> pool_graph_counts;
std::atomic<long> replay_count = 0;
thread_local StreamId current_stream = 0;

bool is_captured(StreamId stream) {
  std::lock_guard lock(mutex);
  return capture && (stream == capture->origin || capture->forked.contains(stream));
}

bool are_replays_skipped() {
  static const bool is_requested = std::getenv("FAKE_GPU_SKIP_REPLAYS");
  return is_requested && replay_count > 0;
}

void trace(const std::string& line) {
  static const char* path = std::getenv("FAKE_GPU_TRACE");
  if (path && is_training_thread()) std::ofstream(path, std::ios::app) << line + "\n";
}

void run_operation(const Operation& operation) {
  auto stack = operation.arguments;
  call_cpu_kernel(operation.handle, &stack);
  auto results = collect_tensors(stack);
  for (size_t index = 0; index < results.size(); index++) {
    if (!results[index].is_alias_of(operation.outputs[index])) operation.outputs[index].copy_(results[index]);
  }
}

struct Guard final : c10::impl::NoOpDeviceGuardImpl<kCUDA> {
  DeviceIndex deviceCount() const noexcept override { return visible_gpus().size(); }
  Device getDevice() const override { return Device(kCUDA, current_gpu); }
  void setDevice(Device device) const override { uncheckedSetDevice(device); }
  void uncheckedSetDevice(Device device) const noexcept override { current_gpu = device.index(); }
  Device exchangeDevice(Device device) const override {
    return Device(kCUDA, std::exchange(current_gpu, device.index()));
  }
  Stream getStream(Device device) const noexcept override {
    return Stream(Stream::UNSAFE, device, current_stream);
  }
  Stream exchangeStream(Stream stream) const noexcept override {
    return Stream(Stream::UNSAFE, stream.device(), std::exchange(current_stream, stream.id()));
  }
  // Like libtorch's, the pool repeats after 32 streams.
  Stream getStreamFromGlobalPool(Device device, bool) const override {
    static std::atomic<StreamId> count = 0;
    return Stream(Stream::UNSAFE, device, 1 + count++ % 32);
  }
  void record(void** event, const Stream& stream, DeviceIndex, c10::EventFlag) const override {
    destroyEvent(*event, 0);
    *event = new FakeEvent{stream.id(), is_captured(stream.id())};
  }
  void block(void* handle, const Stream& stream) const override {
    std::lock_guard lock(mutex);
    auto event = static_cast<FakeEvent*>(handle);
    TORCH_CHECK(event->is_captured || !is_captured(stream.id()), "a capture waits for uncaptured work");
    if (!event->is_captured) return;
    if (stream.id() == capture->origin) {
      capture->unjoined.erase(event->stream);
    } else {
      capture->forked.insert(stream.id());
      capture->unjoined.insert(stream.id());
    }
  }
  void destroyEvent(void* event, DeviceIndex) const noexcept override {
    delete static_cast<FakeEvent*>(event);
  }
};

C10_REGISTER_GUARD_IMPL(CUDA, Guard)

}  // namespace

bool is_capturing() { return is_captured(current_stream); }

bool is_any_stream_capturing() {
  std::lock_guard lock(mutex);
  return capture.has_value();
}

void save_before_write(const Tensor& tensor) {
  std::lock_guard lock(mutex);
  const Storage& storage = tensor.storage();
  if (capture->saved_contents.contains(storage.data())) return;
  std::string contents(static_cast<const char*>(storage.data()), storage.nbytes());
  capture->saved_contents[storage.data()] = {storage, std::move(contents)};
}

void record_operation(Operation operation) {
  std::lock_guard lock(mutex);
  if (current_stream != capture->origin) capture->unjoined.insert(current_stream);
  if (!are_replays_skipped()) capture->recording->operations.push_back(std::move(operation));
}

bool is_upload_dropped(const Tensor& destination) {
  static const char* first_stale_replay = std::getenv("FAKE_GPU_STALE_AFTER");
  std::lock_guard lock(mutex);
  if (!first_stale_replay || replay_count < std::atol(first_stale_replay)) return false;
  for (auto recording : recordings) {
    for (auto& operation : recording->operations) {
      for (auto& tensor : collect_tensors(operation.arguments)) {
        if (tensor.storage().data() == destination.storage().data()) return true;
      }
    }
  }
  return false;
}

void count_operation(const std::string& name) {
  if (composite_depth > 0) return;
  std::lock_guard lock(mutex);
  if (!is_capturing()) return trace("eager " + name);
  capture->recording->names += " " + name;
}

// These have the mangled names of libtorch's.
namespace at::cuda {

using PoolId = std::pair<unsigned long long, unsigned long long>;

PoolId graph_pool_handle() {
  static std::atomic<unsigned long long> count = 0;
  return {0, ++count};
}

struct CUDAGraph {
  explicit CUDAGraph(bool);
  ~CUDAGraph();
  void capture_begin(PoolId pool, cudaStreamCaptureMode mode);
  void capture_end();
  void replay();

  Recording recording;
  unsigned long long pool = 0;
};

CUDAGraph::CUDAGraph(bool) {}

CUDAGraph::~CUDAGraph() {
  std::lock_guard lock(mutex);
  recordings.erase(&recording);
  if (--pool_graph_counts[pool] == 0) released_pools.insert(pool);
}

void CUDAGraph::capture_begin(PoolId pool_id, cudaStreamCaptureMode mode) {
  std::lock_guard lock(mutex);
  TORCH_CHECK(current_stream != 0, "CUDA graphs must be captured on a non-default stream");
  TORCH_CHECK(!capture, "a capture is already in progress");
  TORCH_CHECK(mode == cudaStreamCaptureModeThreadLocal, "this mode fails if another thread uses the GPU");
  TORCH_CHECK(!released_pools.contains(pool_id.second), "the pool was released with its last graph");
  pool_graph_counts[pool = pool_id.second]++;
  capture = Capture{&recording, current_stream, {}, {}, {}, at::detail::getDefaultCPUGenerator().get_state()};
}

void CUDAGraph::capture_end() {
  std::lock_guard lock(mutex);
  Capture ended = *std::exchange(capture, std::nullopt);
  TORCH_CHECK(current_stream == ended.origin, "a capture must end on the stream that it began on");
  TORCH_CHECK(ended.unjoined.empty(), "the capturing stream has unjoined work");
  for (auto& [_, saved] : ended.saved_contents) {
    std::memcpy(saved.first.mutable_data(), saved.second.data(), saved.second.size());
  }
  Generator(at::detail::getDefaultCPUGenerator()).set_state(ended.generator_state);
  recordings.insert(&recording);
  trace("capture");
}

void CUDAGraph::replay() {
  TORCH_CHECK(!is_capturing(), "a graph cannot be replayed during a capture");
  // libtorch writes the generator's seed and offset to the device before it launches such a graph.
  if (recording.names.find("dropout") != std::string::npos) trace("eager fill_\neager fill_");
  trace("replay" + recording.names);
  if (are_replays_skipped()) return;
  replay_count++;
  AutoDispatchBelowADInplaceOrView below_autograd;
  for (auto& operation : recording.operations) run_operation(operation);
}

}  // namespace at::cuda
