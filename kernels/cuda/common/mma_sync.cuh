// The matrix units as one warp drives them, which every GPU from compute capability 8.0 on allows.
#pragma once

#include "kernels/cuda/common/wgmma.cuh"

namespace fkq::cuda {

/// One instruction multiplies so many rows of its first factor by so many of its second, and leaves each lane so many
/// sums.
inline constexpr int kWarpRows = 16;
inline constexpr int kFragmentRows = 8;
inline constexpr int kFragmentSums = 4;

#define FKQ_LOAD_MATRICES(mode)                                                           \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" mode ".shared.b16 {%0, %1, %2, %3}, [%4];" \
               : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)               \
               : "r"(row)                                                                 \
               : "memory")

/// Loads four matrices of 8 rows and 16 bytes. Lane 8i + r gives the address of row r of matrix i. Lane 4g + t gets
/// the bytes from 4t of row g of each. `kTransposed` first transposes each, as 8 x 8 values of 16 bits.
template <bool kTransposed = false>
FKQ_DEVICE uint4 load_matrices(unsigned row) {
  uint4 words;
  if constexpr (kTransposed) {  // NOLINT(bugprone-branch-clone): it does not compare assembly.
    FKQ_LOAD_MATRICES(".trans");
  } else {
    FKQ_LOAD_MATRICES("");
  }
  return words;
}

#define FKQ_MMA_SYNC(terms, types)                                           \
  asm("mma.sync.aligned.m16n8k" #terms ".row.col.f32." types                 \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])           \
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y))

/// Two of four e4m3 values as fp16: the first two, or the last.
FKQ_DEVICE unsigned widened(unsigned four, bool takes_last) {
#if __CUDA_ARCH__ >= 890
  const auto two = static_cast<__nv_fp8x2_storage_t>(takes_last ? four >> 16 : four);
  return from_bits<unsigned>(__nv_cvt_fp8x2_to_halfraw2(two, __NV_E4M3));
#else
  // CUDA's conversion would branch here. With their bits moved into place, the values are too small by a fixed factor.
  constexpr unsigned kSigns = 0x80008000;
  constexpr unsigned kLowestBits = 0x01000100;
  constexpr float kShortfall = 256;
  const unsigned in_high_bytes = __byte_perm(four, 0, takes_last ? 0x3424 : 0x1404);
  const unsigned magnitudes = in_high_bytes & ~kSigns;
  // Only a NaN has all its bits set. It gets the last bit that fp16's exponent lacks.
  const unsigned nans = (magnitudes + kLowestBits) & kSigns;
  const unsigned small = (in_high_bytes & kSigns) | (magnitudes | nans) >> 1;
  return from_bits<unsigned>(__hmul2(from_bits<__half2>(small), __float2half2_rn(kShortfall)));
#endif
}

/// Adds a (16 rows x 32 bytes) times b (8 rows x 32 bytes) transposed to four sums, which lie as `start_product`'s do.
/// The words are those of `load_matrices`: a's upper rows, its lower rows, and the same for its second 16 bytes.
/// `float` stands for TF32.
template <class T>
FKQ_DEVICE void add_product(float* sums, const uint4& a, const uint2& b) {
  if constexpr (std::is_same_v<T, __half>) {  // NOLINT(bugprone-branch-clone): it does not compare assembly.
    FKQ_MMA_SYNC(16, "f16.f16");
  } else if constexpr (std::is_same_v<T, __nv_bfloat16>) {
    FKQ_MMA_SYNC(16, "bf16.bf16");
  } else if constexpr (std::is_same_v<T, float>) {
    FKQ_MMA_SYNC(8, "tf32.tf32");
  } else {
    static_assert(std::is_same_v<T, __nv_fp8_e4m3>);
    // The fp8 units of some cards add with too few bits. This reorders the terms, but in both factors alike.
    const auto add_chunk = [&](unsigned upper, unsigned lower, unsigned other) {
      add_product<__half>(sums,
                          {widened(upper, false), widened(lower, false), widened(upper, true), widened(lower, true)},
                          {widened(other, false), widened(other, true)});
    };
    add_chunk(a.x, a.y, b.x);
    add_chunk(a.z, a.w, b.y);
  }
}

/// What `add_product` takes as a: 32 bytes from `byte` of 16 rows of a swizzled tile.
FKQ_DEVICE uint4 load_first_factor(unsigned tile, int first_row, int byte) {
  const int lane = thread_number() % kWarpLanes;
  return load_matrices(tile + swizzled(first_row + lane % kWarpRows, byte + lane / kWarpRows * kChunkBytes));
}

/// The same from a tile of 16-bit values that has a row for each term.
FKQ_DEVICE uint4 load_transposed_first_factor(unsigned tile, int first_row, int byte) {
  constexpr int kValueBytes = 2;
  const int matrix = thread_number() % kWarpLanes / kFragmentRows;
  const int term = byte / kValueBytes + matrix / 2 * kFragmentRows + thread_number() % kFragmentRows;
  return load_matrices<true>(tile + swizzled(term, first_row * kValueBytes + matrix % 2 * kChunkBytes));
}

/// Adds 64 bytes of terms, from `byte`, to a warp's sums. Each of `kBlocks` has two first factors, and its own sums
/// with each of the `kRows` rows of a swizzled tile.
template <class T, int kRows, int kBlocks>
FKQ_DEVICE void add_two_steps(float* sums, const uint4 (&first_factors)[kBlocks][2], unsigned tile, int byte) {
  constexpr int kFragments = kRows / kFragmentRows;
  const int lane = thread_number() % kWarpLanes;
  const unsigned own_row = tile + swizzled(lane % kFragmentRows, byte + lane / kFragmentRows * kChunkBytes);
  FKQ_UNROLL
  for (int fragment = 0; fragment < kFragments; ++fragment) {
    const uint4 second = load_matrices(own_row + fragment * kFragmentRows * kRowBytes);
    FKQ_UNROLL
    for (int block = 0; block < kBlocks; ++block) {
      float* const four = sums + (block * kFragments + fragment) * kFragmentSums;
      add_product<T>(four, first_factors[block][0], {second.x, second.y});
      add_product<T>(four, first_factors[block][1], {second.z, second.w});
    }
  }
}

}  // namespace fkq::cuda
