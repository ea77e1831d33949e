// Runs each of libtorch's CUDA operations with its CPU kernel, on the same memory.

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <torch/library.h>

#include <fstream>

#include "capture.h"
#include "fake.h"

namespace {

using namespace at;

/// Lists, in the file that FAKE_GPU_WAITS names, each time that training would wait for its GPU.
void note_wait(const std::string& operation) {
  static const char* path = std::getenv("FAKE_GPU_WAITS");
  TORCH_CHECK(!is_capturing(), operation, " waits for the GPU, which is not permitted during a capture");
  if (path && is_training_thread()) std::ofstream(path, std::ios::app) << operation + "\n";
}

/// The same memory, which it keeps alive, said to be on `device`.
Storage relabel(const Storage& storage, Device device) {
  auto release = [](void* owner) { delete static_cast<Storage*>(owner); };
  DataPtr data(storage.mutable_data(), new Storage(storage), release, device);
  return {Storage::use_byte_size_t(), storage.nbytes(), std::move(data), c10::GetCPUAllocator(), true};
}

/// A new allocation on `device`, which counts against its capacity while it lives.
Storage allocate(const Storage& storage, Device device) {
  const bool is_captured = is_capturing();
  int64_t bytes = storage.nbytes();
  int64_t free_bytes = get_capacity() - allocated_bytes - (is_captured ? cached_bytes.load() : 0);
  TORCH_CHECK_WITH(OutOfMemoryError, bytes <= free_bytes, "CUDA out of memory. Tried to allocate ", bytes,
                   " bytes. GPU ", int(device.index()), " has a total capacity of ", get_capacity(),
                   " bytes of which ", free_bytes, " bytes is free. Including non-PyTorch memory, …");
  allocated_bytes += bytes;
  if (!is_captured) cached_bytes = std::max<int64_t>(cached_bytes - bytes, 0);
  struct Allocation {
    Storage storage;
    int64_t bytes;
    bool is_captured;
  };
  auto release = [](void* owner) {
    std::unique_ptr<Allocation> allocation(static_cast<Allocation*>(owner));
    allocated_bytes -= allocation->bytes;
    if (!allocation->is_captured) cached_bytes += allocation->bytes;
  };
  DataPtr data(storage.mutable_data(), new Allocation{storage, bytes, is_captured}, release, device);
  return {Storage::use_byte_size_t(), storage.nbytes(), std::move(data), c10::GetCPUAllocator(), true};
}

/// Whether `operation` would launch a kernel, unlike a view or an allocation.
bool launches_kernel(const c10::OperatorHandle& operation, const std::string& name) {
  const auto& returns = operation.schema().returns();
  bool is_view = !returns.empty() && returns[0].alias_info() && !returns[0].alias_info()->isWrite();
  return !is_view && !name.starts_with("empty") && !operation.hasTag(Tag::inplace_view);
}

void take_shape(const Tensor& tensor, const Tensor& model) {
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(model.sizes(), model.strides(),
                                                      model.storage_offset());
}

Tensor view_like(const Tensor& model, Storage storage) {
  auto key = storage.device().is_cuda() ? DispatchKey::CUDA : DispatchKey::CPU;
  auto tensor = at::detail::make_tensor<TensorImpl>(std::move(storage), DispatchKeySet(key), model.dtype());
  take_shape(tensor, model);
  return tensor;
}

/// Applies `change` to each tensor in `value`, which may be a list of them.
template <class Change>
IValue each_tensor(const IValue& value, Change change) {
  if (value.isTensor() && value.toTensor().defined()) return change(value.toTensor());
  if (!value.isList()) return value;
  auto list = value.toList().copy();
  for (size_t item = 0; item < list.size(); item++) list.set(item, each_tensor(list.get(item), change));
  return list;
}

void run_on_cpu(const c10::OperatorHandle& operation, torch::jit::Stack* stack) {
  const auto& schema = operation.schema();
  const std::string name = schema.name().substr(strlen("aten::"));
  const bool copies = name == "copy_";
  const bool indexes = name == "index" || name == "_index_put_impl_";
  bool waits = name == "_local_scalar_dense" || operation.hasTag(Tag::data_dependent_output) ||
               (operation.hasTag(Tag::dynamic_output_shape) && !indexes);
  bool is_upload = false;
  if (copies) {
    auto [to, from] = std::pair(stack->end()[-3].toTensor(), stack->end()[-2].toTensor());
    is_upload = from.is_cpu();
    waits = to.is_cpu() || (from.is_cpu() && !stack->back().toBool());
  }

  std::optional<Device> gpu;
  auto meet = [&](Device device) {
    if (!device.has_index()) device.set_index(current_gpu);
    TORCH_CHECK(gpu.value_or(device) == device, name, " got tensors on ", *gpu, " and ", device);
    gpu = device;
  };
  std::vector<std::pair<Tensor, Tensor>> twins;
  auto to_cpu = [&](const Tensor& tensor) {
    if (tensor.is_cpu()) {
      bool scalar = tensor.dim() == 0 && (operation.hasTag(Tag::pointwise) || name.ends_with("fill_"));
      TORCH_CHECK(scalar || copies || indexes, name, " got tensors on both the CPU and a GPU");
      waits |= indexes;
      return tensor;
    }
    meet(tensor.device());
    waits |= indexes && tensor.scalar_type() == kBool;
    return twins.emplace_back(tensor, view_like(tensor, relabel(tensor.storage(), kCPU))).second;
  };
  for (auto value = stack->end() - schema.arguments().size(); value != stack->end(); value++) {
    if (value->isDevice()) meet(value->toDevice());
    *value = value->isDevice() ? IValue(Device(kCPU)) : each_tensor(*value, to_cpu);
  }
  if (waits) note_wait(name);

  const bool is_kernel = launches_kernel(operation, name), is_recorded = is_kernel && is_capturing();
  if (is_kernel) count_operation(name);
  auto arguments = torch::jit::last(*stack, schema.arguments().size()).vec();
  for (size_t index = 0; is_recorded && index < arguments.size(); index++) {
    if (!schema.is_mutable({c10::SchemaArgType::input, index})) continue;
    for (auto& tensor : collect_tensors(arguments[index])) save_before_write(tensor);
  }
  if (is_upload && is_upload_dropped(arguments[0].toTensor())) stack->end()[-2] = arguments[0];

  call_cpu_kernel(operation, stack);

  if (is_recorded) {
    record_operation({operation, arguments, collect_tensors(torch::jit::last(*stack, schema.returns().size()))});
  }

  // A kernel resizes the tensors that it writes to.
  for (auto& [tensor, twin] : twins) {
    if (twin.storage().nbytes() > tensor.storage().nbytes()) {
      tensor.storage().set_data_ptr_noswap(std::move(relabel(twin.storage(), *gpu).mutable_data_ptr()));
      tensor.storage().set_nbytes(twin.storage().nbytes());
    }
    if (twin.sizes() != tensor.sizes() || twin.strides() != tensor.strides()) take_shape(tensor, twin);
  }
  auto to_gpu = [&](const Tensor& result) {
    for (auto& [tensor, twin] : twins) {
      if (result.is_same(twin)) return tensor;
      if (result.is_alias_of(twin)) return view_like(result, tensor.storage());
    }
    return copies ? result : view_like(result, allocate(result.storage(), *gpu));
  };
  for (auto value = stack->end() - schema.returns().size(); value != stack->end(); value++) {
    *value = each_tensor(*value, to_gpu);
  }
}

/// Tensors get their memory from `allocate`, so only `emptyCache` is called.
struct CachingAllocator final : c10::DeviceAllocator {
  DataPtr allocate(size_t) override { TORCH_CHECK(false, "the fake GPU has no raw allocations"); }
  void copy_data(void*, const void*, size_t) const override {}
  bool initialized() override { return true; }
  void emptyCache(c10::MempoolId_t) override {
    TORCH_CHECK(!is_any_stream_capturing(), "the cache cannot be emptied during a capture");
    cached_bytes = 0;
  }
  void recordStream(const DataPtr&, Stream) override {}
  c10::CachingDeviceAllocator::DeviceStats getDeviceStats(DeviceIndex) override { return {}; }
  void resetAccumulatedStats(DeviceIndex) override {}
  void resetPeakStats(DeviceIndex) override {}
} caching_allocator;

REGISTER_ALLOCATOR(kCUDA, &caching_allocator)

}  // namespace

void call_cpu_kernel(const c10::OperatorHandle& operation, torch::jit::Stack* stack) {
  const auto& schema = operation.schema();
  bool is_product = schema.name().ends_with("mm") && schema.overload_name() == "out";
  if (!is_product || stack->back().toTensor().scalar_type() != kBFloat16) {
    return operation.redispatchBoxed(DispatchKeySet(DispatchKey::CPU), stack);
  }
  // Like a GPU, this accumulates bf16 products in fp32. The CPU's own bf16 kernel is very slow.
  Tensor out = stack->back().toTensor();
  for (auto value = stack->end() - schema.arguments().size(); value != stack->end(); value++) {
    *value = each_tensor(*value, [](const Tensor& tensor) { return tensor.to(kFloat); });
  }
  operation.redispatchBoxed(DispatchKeySet(DispatchKey::CPU), stack);
  stack->back() = out.copy_(stack->back().toTensor());
}

namespace at {

struct CUDAHooks final : CUDAHooksInterface {
  explicit CUDAHooks(CUDAHooksArgs) {}
  void init() const override {}
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return hasCUDA(); }
  bool hasCUDA() const override { return deviceCount() > 0; }
  DeviceIndex deviceCount() const override { return visible_gpus().size(); }
  bool hasPrimaryContext(DeviceIndex) const override { return true; }
  void deviceSynchronize(DeviceIndex) const override {
    TORCH_CHECK(!is_any_stream_capturing(), "no thread may synchronize the device during a capture");
    note_wait("synchronize");
  }
  Allocator* getPinnedMemoryAllocator() const override { return c10::GetCPUAllocator(); }
  const Generator& getDefaultGenerator(DeviceIndex) const override {
    TORCH_CHECK(!is_capturing(), "the generator cannot be seeded during a capture");
    return detail::getDefaultCPUGenerator();
  }
};

REGISTER_CUDA_HOOKS(CUDAHooks);

}  // namespace at

TORCH_LIBRARY_IMPL(_, CUDA, library) {
  library.fallback(torch::CppFunction::makeFromBoxedFunction<run_on_cpu>());
}

TORCH_LIBRARY_IMPL(aten, CUDA, library) {
  // These have a kernel for all devices, which would go before the fallback.
  for (const char* name : {"copy_", "native_layer_norm"}) {
    library.impl(name, torch::CppFunction::makeFromBoxedFunction<run_on_cpu>());
  }
}
