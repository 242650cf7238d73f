// Many copies in one launch. Their pointers travel as the kernel's parameters, so no table has to reach the device
// first.
#include "kernels/cuda/common/common.cuh"
#include "kernels/cuda/common/cuda_stream.h"

namespace fkq::cuda {
namespace {

constexpr int kThreads = 256;
constexpr std::int64_t kBytesPerBlock = 16 << 10;
constexpr std::int64_t kMostBlocksPerCopy = 256;
/// A launch costs the host more with more parameters, so short lists have a kernel of their own.
constexpr std::size_t kFewCopies = 32;
constexpr std::size_t kManyCopies = 512;

template <std::size_t kCount>
using Copies = std::array<Copy, kCount>;

template <class Word>
FKQ_DEVICE void copy_words(const Copy& copy) {
  const std::int64_t count = copy.bytes / std::int64_t{sizeof(Word)};
  auto* __restrict__ const to = static_cast<Word*>(copy.to);
  const auto* const from = static_cast<const Word*>(copy.from);
#pragma unroll 4
  for (std::int64_t word = blockIdx.y * kThreads + threadIdx.x; word < count; word += gridDim.y * kThreads) {
    to[word] = from[word];
  }
}

template <std::size_t kCount>
__global__ void copy_each(const __grid_constant__ Copies<kCount> copies) {
  const Copy copy = copies[blockIdx.x];
  const auto bits =
      reinterpret_cast<std::uintptr_t>(copy.to) | reinterpret_cast<std::uintptr_t>(copy.from) | copy.bytes;
  await_inputs();
  admit_next_kernel();
  if (bits % sizeof(uint4) == 0) {
    copy_words<uint4>(copy);
  } else if (bits % sizeof(std::uint16_t) == 0) {
    copy_words<std::uint16_t>(copy);
  } else {
    copy_words<std::uint8_t>(copy);
  }
}

template <std::size_t kCount>
void launch_copies(CudaStream& stream, std::span<const Copy> copies) {
  Copies<kCount> parameters;
  std::ranges::copy(copies, parameters.begin());
  const std::int64_t longest = std::ranges::max(copies, {}, &Copy::bytes).bytes;
  const std::int64_t blocks = std::clamp<std::int64_t>(ceil_div(longest, kBytesPerBlock), 1, kMostBlocksPerCopy);
  stream.launch(copy_each<kCount>, {dim3(copies.size(), blocks), kThreads}, parameters);
}

}  // namespace

void CudaStream::copy_all(std::span<const Copy> copies) {
  for (std::size_t first = 0; first < copies.size(); first += kManyCopies) {
    const auto some = copies.subspan(first, std::min(copies.size() - first, kManyCopies));
    (some.size() <= kFewCopies ? launch_copies<kFewCopies> : launch_copies<kManyCopies>)(*this, some);
  }
}

}  // namespace fkq::cuda
