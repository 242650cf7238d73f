// The instructions that C++ has no words for. Those that Ampere lacks are left out there, and nothing relies on them.
#pragma once

#include <fkq/plugin.h>

#include "kernels.h"

#define DEVICE __device__ __forceinline__

namespace int8_weights {

DEVICE int thread_number() {
  const auto number = static_cast<int>(threadIdx.x);
  __builtin_assume(number >= 0);
  return number;
}

/// Waits until the kernel ahead in the stream has ended, and what it wrote can be read.
DEVICE void await_inputs() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/// Lets the next kernel in the stream start, once every block has said so, and run as far as its own wait.
DEVICE void admit_next_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/// Starts moving `bytes` into L2. Safe before `await_inputs`, since L2 is where writes land.
DEVICE void prefetch([[maybe_unused]] const void* start, [[maybe_unused]] int bytes) {
#if __CUDA_ARCH__ >= 900
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(start), "r"(bytes));
#endif
}

DEVICE uint4* shared_memory() {
  extern __shared__ __align__(128) uint4 dynamic_shared[];
  return dynamic_shared;
}

/// Left to itself, nvcc works this out anew at each use, from a special register that is slow to read.
DEVICE unsigned shared_memory_address() {
  auto address = static_cast<unsigned>(__cvta_generic_to_shared(shared_memory()));
  return __shfl_sync(~0U, address, 0);
}

DEVICE uint4 load_shared(unsigned from) {
  uint4 chunk;
  asm volatile("ld.shared.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(chunk.x), "=r"(chunk.y), "=r"(chunk.z), "=r"(chunk.w)
               : "r"(from)
               : "memory");
  return chunk;
}

/// Copies a chunk to shared memory in the background; zeros instead, unless it `exists`.
DEVICE void copy_async(unsigned to, const void* from, bool exists) {
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
               "r"(exists ? kChunkBytes : 0)
               : "memory");
}

DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

/// Waits for all of this thread's groups of copies but the last `pending`, which is `kMost` or less.
template <int kMost>
DEVICE void await_copies(int pending) {
  if constexpr (kMost > 0) {
    if (pending < kMost) return await_copies<kMost - 1>(pending);
  }
  asm volatile("cp.async.wait_group %0;" ::"n"(kMost) : "memory");
}

/// Waits for the whole cluster, whose writes to shared memory can then be read.
DEVICE void meet_cluster() {
#if __CUDA_ARCH__ >= 900
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
#endif
}

/// The same without ordering any writes, which would mean waiting for the outputs to land.
DEVICE void leave_with_cluster() {
#if __CUDA_ARCH__ >= 900
  asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
#endif
}

/// The same place in the shared memory of another block of the cluster.
DEVICE const float* in_block(const float* shared, [[maybe_unused]] int block) {
#if __CUDA_ARCH__ >= 900
  return static_cast<const float*>(__cluster_map_shared_rank(shared, block));
#else
  return shared;
#endif
}

/// Unlike a cast, this stays where it is written, so the thread does not wait for `value` any sooner.
DEVICE float narrow_here(double value) {
  float narrow;
  asm volatile("cvt.rn.f32.f64 %0, %1;" : "=f"(narrow) : "d"(value));
  return narrow;
}

/// `(bits & mask) | set`, in one instruction.
DEVICE unsigned mask_and_set(unsigned bits, unsigned mask, unsigned set) {
  asm("lop3.b32 %0, %0, %1, %2, 0xea;" : "+r"(bits) : "r"(mask), "r"(set));
  return bits;
}

/// Bytes `2 * pair` and `2 * pair + 1` of `weights` as two 16-bit floats, exactly. Conversion instructions are too slow
/// to keep up with memory, so each byte becomes the low bits of a float in which the last place is worth 1.
template <int kDType>
DEVICE unsigned widen(unsigned weights, int pair) {
  const unsigned bytes = __byte_perm(weights, 0, pair == 0 ? 0x4140 : 0x4342);
  unsigned result;
  if constexpr (kDType == FKQ_FP16) {
    // (1024 + 128 + weight) - 1152.
    asm("sub.f16x2 %0, %1, %2;" : "=r"(result) : "r"(bytes ^ 0x64806480), "r"(0x64806480));
  } else {
    // Only seven bits fit: (128 + those) - 128, or - 256 where the sign bit, now in the exponent, is set.
    const unsigned raised = mask_and_set(bytes, 0x007f007f, 0x43004300);
    const unsigned offset = mask_and_set(bytes, 0x00800080, 0x43004300);
    asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(offset), "r"(0xbf80bf80), "r"(raised));
  }
  return result;
}

/// Adds the product of 16 x 16 weights and 16 x 8 activations, each spread over the warp, to `sums`.
template <int kDType>
DEVICE void multiply_add(float (&sums)[4], const uint4& weights, const uint2& activations) {
  if constexpr (kDType == FKQ_FP16) {  // NOLINT(bugprone-branch-clone): it does not compare assembly.
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(weights.x), "r"(weights.y), "r"(weights.z), "r"(weights.w), "r"(activations.x), "r"(activations.y));
  } else {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(weights.x), "r"(weights.y), "r"(weights.z), "r"(weights.w), "r"(activations.x), "r"(activations.y));
  }
}

}  // namespace int8_weights
