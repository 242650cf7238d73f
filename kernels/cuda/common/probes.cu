// The stream's own kernels: filling, comparing, and emptying the cache.
#include "kernels/cuda/common/common.cuh"
#include "kernels/cuda/common/cuda_stream.h"

namespace fkq::cuda {
namespace {

constexpr int kThreads = 256;

Grid grid_for(std::int64_t count, const Hardware& hardware) {
  return {dim3(std::min<std::int64_t>(ceil_div<std::int64_t>(count, kThreads), 16L * hardware.multiprocessors)),
          kThreads};
}

FKQ_DEVICE std::int64_t first_number() { return std::int64_t{blockIdx.x} * kThreads + threadIdx.x; }
FKQ_DEVICE std::int64_t grid_size() { return std::int64_t{gridDim.x} * kThreads; }

__global__ void fill_all(const __grid_constant__ Fill fill) {
  await_inputs();
  for (std::int64_t number = first_number(); number < fill.walk.count; number += grid_size()) fill.write(number);
}

struct Judgement {
  Comparison comparison;
  Verdict* verdict;
};

__global__ void compare_all(const __grid_constant__ Judgement p) {
  await_inputs();
  Verdict mine;
  for (std::int64_t number = first_number(); number < p.comparison.part.walk.count; number += grid_size()) {
    mine.add(number, p.comparison.sample(number));
  }
  // Floats that are not negative are ordered as their bits are.
  const unsigned error = __reduce_max_sync(~0U, __float_as_uint(mine.largest_error));
  if (threadIdx.x % 32 == 0) atomicMax(reinterpret_cast<unsigned*>(&p.verdict->largest_error), error);
  if (mine.wrong_count > 0 &&
      atomicAdd(reinterpret_cast<unsigned long long*>(&p.verdict->wrong_count), mine.wrong_count) == 0) {
    p.verdict->example = mine.example;
    p.verdict->example_number = mine.example_number;
  }
}

struct Sweep {
  uint4* zeros;
  std::int64_t count;
  /// Never met. It keeps the compiler from dropping the loads.
  std::uint64_t sentinel;
};

/// Reads, where writing would leave dirty lines for the next kernel to pay for.
__global__ void sweep_cache(const __grid_constant__ Sweep p) {
  await_inputs();
  unsigned seen = 0;
  for (std::int64_t number = first_number(); number < p.count; number += grid_size()) {
    const uint4 words = p.zeros[number];
    seen |= words.x | words.y | words.z | words.w;
  }
  if (seen == p.sentinel) p.zeros[0].x = 0;
}

}  // namespace

void CudaStream::fill(const Fill& fill) {
  if (fill.walk.count > 0) launch(fill_all, grid_for(fill.walk.count, hardware_), fill);
}

Verdict CudaStream::compare(const Comparison& comparison) {
  Verdict verdict;
  if (comparison.part.walk.count == 0) return verdict;
  const Buffer memory = allocate(sizeof verdict);
  set_bytes(memory.get(), 0, sizeof verdict);
  launch(compare_all, grid_for(comparison.part.walk.count, hardware_),
         {comparison, reinterpret_cast<Verdict*>(memory.get())});
  download(&verdict, memory.get(), sizeof verdict);
  return verdict;
}

void CudaStream::evict_cache() {
  const std::int64_t bytes = 2 * hardware_.cache_bytes;
  if (!cache_filler_) set_bytes((cache_filler_ = allocate(bytes)).get(), 0, bytes);
  const std::int64_t count = bytes / std::int64_t{sizeof(uint4)};
  launch(sweep_cache, grid_for(count, hardware_), {reinterpret_cast<uint4*>(cache_filler_.get()), count, 1});
}

int compiled_architecture() {
  cudaFuncAttributes attributes{};
  check(cudaFuncGetAttributes(&attributes, reinterpret_cast<const void*>(sweep_cache)),
        "loading fkq's kernels (was it built for this GPU?)");
  return attributes.ptxVersion;
}

}  // namespace fkq::cuda
