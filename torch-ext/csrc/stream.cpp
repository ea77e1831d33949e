// CUDA streams, pinned copies and global settings, through libtorch's device-independent interface.

#include <ATen/ops/empty.h>
#include <ATen/Context.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/Event.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include "guard.h"

struct Stream {
  int64_t device_index, id;

  c10::Device get_device() const { return {c10::kCUDA, static_cast<c10::DeviceIndex>(device_index)}; }
  c10::Stream unpack() const { return c10::Stream(c10::Stream::UNSAFE, get_device(), id); }
};

static c10::impl::VirtualGuardImpl get_cuda() { return c10::impl::VirtualGuardImpl(c10::kCUDA); }

extern "C" const char* espalier_get_pool_stream(Stream* stream) {
  return guarded([&] {
    at::globalContext().lazyInitDevice(c10::kCUDA);
    stream->id = get_cuda().getStreamFromGlobalPool(stream->get_device(), false).id();
  });
}

extern "C" const char* espalier_get_current_stream(Stream* stream) {
  return guarded([&] { stream->id = get_cuda().getStream(stream->get_device()).id(); });
}

extern "C" const char* espalier_set_current_stream(Stream stream) {
  return guarded([&] {
    get_cuda().setDevice(stream.get_device());
    get_cuda().exchangeStream(stream.unpack());
  });
}

extern "C" const char* espalier_wait_for_stream(Stream consumer, Stream producer) {
  return guarded([&] {
    c10::Event event(c10::kCUDA);
    event.record(producer.unpack());
    event.block(consumer.unpack());
  });
}

// libtorch's host allocator does not reuse the pinned block until the queued copy has finished.
extern "C" const char* espalier_upload(const at::Tensor* destination, const void* source) {
  return guarded([&] {
    auto options = destination->options().device(c10::kCPU).pinned_memory(true);
    auto pinned = at::empty(destination->sizes(), options);
    std::memcpy(pinned.mutable_data_ptr(), source, pinned.nbytes());
    destination->copy_(pinned, /*non_blocking=*/true);
  });
}

extern "C" const char* espalier_empty_cuda_cache() {
  return guarded([] { c10::getDeviceAllocator(c10::kCUDA)->emptyCache(); });
}

extern "C" const char* espalier_disable_cudnn_attention() {
  return guarded([] { at::globalContext().setSDPUseCuDNN(false); });
}
