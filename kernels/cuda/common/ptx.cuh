// The instructions that C++ has no words for, apart from the matrix units' in wgmma.cuh and mma_sync.cuh.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstddef>
#include <cstdint>
#include <type_traits>

#define FKQ_DEVICE __device__ __forceinline__

namespace fkq::cuda {

inline constexpr int kWarpLanes = 32;

FKQ_DEVICE int thread_number() { return static_cast<int>(threadIdx.x); }
FKQ_DEVICE int lane_number() { return static_cast<int>(threadIdx.x % kWarpLanes); }

FKQ_DEVICE std::byte* shared_memory() {
  extern __shared__ __align__(1024) uint4 dynamic_shared[];
  return reinterpret_cast<std::byte*>(dynamic_shared);
}

FKQ_DEVICE unsigned shared_address(const void* pointer) {
  return static_cast<unsigned>(__cvta_generic_to_shared(pointer));
}

/// Waits until the kernel ahead in the stream has ended, and what it wrote can be read.
FKQ_DEVICE void await_inputs() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/// Lets the next kernel in the stream start, once every block has said so, and run as far as its `await_inputs`.
FKQ_DEVICE void admit_next_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/// Starts moving `bytes` into L2. Safe before `await_inputs`, since L2 is where writes land. Both are multiples of 16.
FKQ_DEVICE void prefetch([[maybe_unused]] const void* start, [[maybe_unused]] int bytes) {
#if __CUDA_ARCH__ >= 900
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(start), "r"(bytes));
#endif
}

/// The same for the one line of the cache that holds `place`, on any GPU.
FKQ_DEVICE void prefetch_line(const void* place) { asm volatile("prefetch.global.L2 [%0];" ::"l"(place)); }

/// `pointer + count`, in one instruction. Left to itself, nvcc regroups sums of offsets into several 64-bit additions,
/// and our kernels are bound by their instruction count.
template <class T>
FKQ_DEVICE T* advanced(T* pointer, int count) {
  asm("mad.wide.s32 %0, %1, %2, %0;" : "+l"(pointer) : "r"(count), "n"(sizeof(T)));
  __builtin_assume(__isGlobal(pointer));
  return pointer;
}

/// The bits at `from`, or zero if any bit of `obstacles` is set. No branch is taken, so many can be in flight.
template <int kBytes>
FKQ_DEVICE auto load_unless(const void* from, unsigned obstacles) {
  std::conditional_t<kBytes == 8, std::uint64_t, unsigned> bits = 0;
  if constexpr (kBytes == 2) {  // NOLINT(bugprone-branch-clone): it does not compare assembly.
    asm volatile("{ .reg .pred p; setp.eq.u32 p, %2, 0; @p ld.global.u16 %0, [%1]; }"
                 : "+r"(bits)
                 : "l"(from), "r"(obstacles));
  } else if constexpr (kBytes == 4) {
    asm volatile("{ .reg .pred p; setp.eq.u32 p, %2, 0; @p ld.global.u32 %0, [%1]; }"
                 : "+r"(bits)
                 : "l"(from), "r"(obstacles));
  } else {
    asm volatile("{ .reg .pred p; setp.eq.u32 p, %2, 0; @p ld.global.u64 %0, [%1]; }"
                 : "+l"(bits)
                 : "l"(from), "r"(obstacles));
  }
  return bits;
}

/// Likewise, for 16 bytes.
template <int kCount>
FKQ_DEVICE void load_words_unless(unsigned (&words)[kCount], const void* from, unsigned obstacles) {
  static_assert(kCount == 4);
  words[0] = words[1] = words[2] = words[3] = 0;
  asm volatile("{ .reg .pred p; setp.eq.u32 p, %5, 0; @p ld.global.L2::128B.v4.u32 {%0, %1, %2, %3}, [%4]; }"
               : "+r"(words[0]), "+r"(words[1]), "+r"(words[2]), "+r"(words[3])
               : "l"(from), "r"(obstacles));
}

/// These store to global memory without a branch.
FKQ_DEVICE void store_if(bool is_wanted, void* to, std::uint16_t bits) {
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %0, 0; @p st.global.u16 [%1], %2; }" ::"r"(int{is_wanted}), "l"(to),
               "h"(bits)
               : "memory");
}

FKQ_DEVICE void store_if(bool is_wanted, void* to, unsigned bits) {
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %0, 0; @p st.global.u32 [%1], %2; }" ::"r"(int{is_wanted}), "l"(to),
               "r"(bits)
               : "memory");
}

FKQ_DEVICE void store_if(bool is_wanted, void* to, uint2 bits) {
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %0, 0; @p st.global.v2.u32 [%1], {%2, %3}; }" ::"r"(int{is_wanted}),
               "l"(to), "r"(bits.x), "r"(bits.y)
               : "memory");
}

FKQ_DEVICE void store_if(bool is_wanted, void* to, uint4 bits) {
  asm volatile(
      "{ .reg .pred p; setp.ne.u32 p, %0, 0; @p st.global.v4.u32 [%1], {%2, %3, %4, %5}; }" ::"r"(int{is_wanted}),
      "l"(to), "r"(bits.x), "r"(bits.y), "r"(bits.z), "r"(bits.w)
      : "memory");
}

/// Copies to shared memory in the background; zeros instead, if any bit of `obstacles` is set.
template <int kBytes>
FKQ_DEVICE void copy_async(unsigned to, const void* from, unsigned obstacles) {
  if constexpr (kBytes == 16) {
    asm volatile(
        "{ .reg .pred p; setp.ne.u32 p, %2, 0; cp.async.cg.shared.global.L2::128B [%0], [%1], 16, p; }" ::"r"(to),
        "l"(from), "r"(obstacles));
  } else {
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %2, 0; cp.async.ca.shared.global [%0], [%1], %3, p; }" ::"r"(to),
                 "l"(from), "r"(obstacles), "n"(kBytes));
  }
}

/// Copies the first `bytes` of 16 in the same way, and zeros for the rest.
FKQ_DEVICE void copy_start_async(unsigned to, const void* from, int bytes) {
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(bytes));
}

FKQ_DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

/// Waits for all of this thread's groups of copies but the last `pending`, which is `kMost` or less.
template <int kMost>
FKQ_DEVICE void await_copies(int pending) {
  if constexpr (kMost > 0) {
    if (pending < kMost) return await_copies<kMost - 1>(pending);
  }
  asm volatile("cp.async.wait_group %0;" ::"n"(kMost) : "memory");
}

FKQ_DEVICE void store_shared(unsigned to, const uint4& words) {
  asm volatile("st.shared.v4.u32 [%0], {%1, %2, %3, %4};" ::"r"(to), "r"(words.x), "r"(words.y), "r"(words.z),
               "r"(words.w));
}

/// The matrix units would cut an fp32 value short, which shrinks every product.
FKQ_DEVICE unsigned rounded_to_tf32(unsigned bits) {
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(__uint_as_float(bits)));
  return bits;
}

/// Keeps a NaN, which fminf and fmaxf would drop.
FKQ_DEVICE float clamp_keeping_nan(float value, float least, float most) {
  asm("max.NaN.f32 %0, %0, %1; min.NaN.f32 %0, %0, %2;" : "+f"(value) : "f"(least), "f"(most));
  return value;
}

/// Two values of a 16-bit type, from zero up to the pair `mosts`. A NaN stays one.
template <class T>
FKQ_DEVICE unsigned to_clamped_pair(float first, float second, unsigned mosts) {
  unsigned pair = 0;
  if constexpr (std::is_same_v<T, __half>) {  // NOLINT(bugprone-branch-clone): it does not compare assembly.
    asm("cvt.rn.relu.f16x2.f32 %0, %2, %1; min.NaN.f16x2 %0, %0, %3;"
        : "=&r"(pair)
        : "f"(first), "f"(second), "r"(mosts));
  } else {
    asm("cvt.rn.relu.bf16x2.f32 %0, %2, %1; min.NaN.bf16x2 %0, %0, %3;"
        : "=&r"(pair)
        : "f"(first), "f"(second), "r"(mosts));
  }
  return pair;
}

/// `value * affine.x + affine.y`. Those with different `kMark`s are never merged into one instruction.
template <int kMark>
FKQ_DEVICE float marked_affine(float value, const float2& affine) {
  asm volatile("fma.rn.f32 %0, %0, %1, %2; // %3" : "+f"(value) : "f"(affine.x), "f"(affine.y), "n"(kMark));
  return value;
}

}  // namespace fkq::cuda
