// The definition of a problem as a kernel: the check's reference, and the last resort of every job.
#include "kernels/cuda/common/common.cuh"
#include "kernels/cuda/common/families.h"
#include "kernels/element/mending.h"
#include "kernels/runtime/basic_families.h"

namespace fkq::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kMendingThreads = 256;
constexpr int kResidentMendingBlocks = 4;
constexpr std::int64_t kMostBlocks = 1 << 20;

struct Direct {
  Formula formula;
  PartView part;
};

/// `kLanes` threads share each output.
template <int kLanes>
__global__ void solve(const __grid_constant__ Direct p) {
  await_inputs();
  const int lane = static_cast<int>(threadIdx.x % kLanes);
  for (std::int64_t number = (std::int64_t{blockIdx.x} * kThreads + threadIdx.x) / kLanes; number < p.part.walk.count;
       number += std::int64_t{gridDim.x} * (kThreads / kLanes)) {
    const Index in_part = p.part.walk.index(number);
    const double value = p.formula.output(p.part.in_whole(in_part), [&](const Index& place) {
      double sum = p.formula.sum(place, lane, kLanes);
      for (int distance = kLanes / 2; distance > 0; distance /= 2) sum += __shfl_xor_sync(~0U, sum, distance);
      return sum;
    });
    if (lane == 0) p.part.view.set(in_part, value);
  }
}

void solve_part(Stream& stream, const Problem& problem, const Formula& formula, const PartView& part) {
  const std::int64_t shared_terms = operation_of(problem.op).has_taps ? problem.inner_size() : problem.depth();
  const int lanes = shared_terms >= 64 ? 32 : 1;
  const std::int64_t blocks = std::min(ceil_div<std::int64_t>(part.walk.count * lanes, kThreads), kMostBlocks);
  if (blocks == 0) return;
  CudaStream::from(stream).launch(lanes == 1 ? solve<1> : solve<32>, {dim3(blocks), kThreads}, Direct{formula, part});
}

/// Blocks go by channel along x, and share a channel's outputs along y.
__global__ void __launch_bounds__(kMendingThreads, kResidentMendingBlocks) mend(const __grid_constant__ Direct p) {
  await_inputs();
  admit_next_kernel();
  const std::int64_t channel = blockIdx.x;
  const bool are_own_finite =
      has_finite_weights(p.formula, p.part.first_channel + channel, thread_number(), kMendingThreads);
  if (__syncthreads_and(are_own_finite) != 0) return;
  sum_channel_again(p.formula, p.part, channel, blockIdx.y * kMendingThreads + threadIdx.x,
                    gridDim.y * kMendingThreads);
}

/// Every block of a channel reads all its weights, so there are only enough to keep the GPU busy.
void mend_part(Stream& given, const Problem& /*problem*/, const Formula& formula, const PartView& part) {
  constexpr std::int64_t kBlocksPerMultiprocessor = 2;
  if (part.walk.count == 0) return;
  CudaStream& stream = CudaStream::from(given);
  const std::int64_t channels = part.view.shape[1];
  const std::int64_t shares = ceil_div(kBlocksPerMultiprocessor * stream.hardware().multiprocessors, channels);
  stream.launch(mend, {dim3(channels, shares), kMendingThreads}, Direct{formula, part});
}

double direct_us(const Problem& problem, const Rates& rates) {
  constexpr double kSlowdown = 150;
  return kSlowdown * flops(problem) / rates.fp32_flops + 20 * memory_us(problem, rates) + 10 * rates.launch_us;
}

}  // namespace

std::unique_ptr<KernelFamily> make_direct() {
  return std::make_unique<DirectFamily<solve_part, mend_part, direct_us>>();
}

}  // namespace fkq::cuda
