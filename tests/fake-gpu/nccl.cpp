// The calls into CUDA's runtime and NCCL that a rank makes, with MPI to carry the sums.
//
// A sum takes its input when it is queued, leaves NaN in its place, and gives its result only once
// libtorch's stream waits for it. A sum started too soon, or read too soon, so spoils the run.

#include <c10/util/BFloat16.h>
#include <mpi.h>

#include <cstdio>
#include <cstring>

#include "fake.h"

namespace {

constexpr int INVALID_ARGUMENT = 4, INVALID_USAGE = 5, NOT_READY = 600;
constexpr int FLOAT32 = 7, FLOAT64 = 8, BFLOAT16 = 9;

struct Id {
  char bytes[128];
};

struct Sum {
  std::vector<char> input;
  void* output;
  int count;
  int type;
};

void* const LIBTORCH_STREAM = nullptr;
std::vector<Sum> queued;
void* recorded_on;
MPI_Comm ranks;
int own_gpu;

void finish(Sum& sum) {
  if (sum.type != BFLOAT16) {
    auto type = sum.type == FLOAT32 ? MPI_FLOAT : sum.type == FLOAT64 ? MPI_DOUBLE : MPI_INT64_T;
    MPI_Allreduce(sum.input.data(), sum.output, sum.count, type, MPI_SUM, ranks);
    return;
  }
  auto input = reinterpret_cast<c10::BFloat16*>(sum.input.data());
  std::vector<float> values(input, input + sum.count);
  MPI_Allreduce(MPI_IN_PLACE, values.data(), sum.count, MPI_FLOAT, MPI_SUM, ranks);
  std::copy(values.begin(), values.end(), static_cast<c10::BFloat16*>(sum.output));
}

}  // namespace

extern "C" {

int aoti_torch_get_current_cuda_stream(int, void** stream) { return *stream = LIBTORCH_STREAM, 0; }

const char* cudaGetErrorString(int) { return "the fake GPU refused"; }
int cudaRuntimeGetVersion(int* version) { return *version = 0, 0; }
int cudaSetDevice(int gpu) { return current_gpu = gpu, 0; }
int cudaDeviceGetStreamPriorityRange(int*, int*) { return 0; }
int cudaStreamCreateWithPriority(void** stream, unsigned, int) { return *stream = &queued, 0; }
int cudaStreamQuery(void*) { return queued.empty() ? 0 : NOT_READY; }
int cudaEventCreateWithFlags(void**, unsigned) { return 0; }
int cudaEventRecord(void*, void* stream) { return recorded_on = stream, 0; }

// The major compute capability is the only attribute that is asked for.
int cudaDeviceGetAttribute(int* value, int, int) {
  const char* capability = std::getenv("FAKE_GPU_CAPABILITY");
  return *value = capability ? std::atoi(capability) : 9, 0;
}

int cudaMemGetInfo(size_t* free_bytes, size_t* total_bytes) {
  return *total_bytes = get_capacity(), *free_bytes = get_capacity() - allocated_bytes, 0;
}

int cudaDeviceGetPCIBusId(char* id, int capacity, int gpu) {
  std::snprintf(id, capacity, "fake:%s", visible_gpus().at(gpu).c_str());
  return 0;
}

int cudaStreamWaitEvent(void* stream, void*, unsigned) {
  if (stream != LIBTORCH_STREAM || recorded_on != &queued) return 0;
  for (auto& sum : queued) finish(sum);
  queued.clear();
  return 0;
}

const char* ncclGetErrorString(int) { return "the fake NCCL refused"; }
const char* ncclGetLastError(void*) { return ""; }
int ncclGetVersion(int* version) { return *version = 0, 0; }
int ncclGetUniqueId(Id* id) { return std::memset(id, 'i', sizeof *id), 0; }
int ncclCommDestroy(void*) { return queued.empty() ? 0 : INVALID_USAGE; }

int ncclCommInitRank(void**, int, Id id, int) {
  own_gpu = current_gpu;
  MPI_Comm_dup(MPI_COMM_WORLD, &ranks);
  return id.bytes[sizeof id - 1] == 'i' ? 0 : INVALID_ARGUMENT;
}

int ncclAllReduce(char* input, char* output, size_t count, int type, int, void*, void* stream) {
  if (current_gpu != own_gpu || stream != &queued || is_any_stream_capturing()) return INVALID_USAGE;
  size_t bytes = count * (type == BFLOAT16 ? 2 : type == FLOAT32 ? 4 : 8);
  queued.push_back({{input, input + bytes}, output, static_cast<int>(count), type});
  std::memset(output, 0xff, bytes);
  return 0;
}
}
