// CPU tensors take their memory from malloc, and align it themselves. glibc's aligned allocation
// splits a scrap off each block, and in time thousands of them keep free blocks from merging.

#include <c10/core/CPUAllocator.h>

#include "guard.h"

struct Allocator final : c10::Allocator {
  static constexpr uintptr_t ALIGNMENT = 64;

  c10::DataPtr allocate(size_t bytes) override {
    auto block = static_cast<char*>(std::malloc(bytes + ALIGNMENT));
    TORCH_CHECK(block, "cannot allocate ", bytes, " bytes of host memory");
    auto data = block + ALIGNMENT - reinterpret_cast<uintptr_t>(block) % ALIGNMENT;
    reinterpret_cast<void**>(data)[-1] = block;
    return {data, data, release, c10::kCPU};
  }

  static void release(void* data) {
    if (data) std::free(static_cast<void**>(data)[-1]);
  }

  c10::DeleterFnPtr raw_deleter() const override { return release; }

  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }
};

extern "C" const char* espalier_allocate_with_malloc() {
  return guarded([] { c10::SetCPUAllocator(new Allocator); });
}
