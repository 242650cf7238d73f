// Hopper's matrix units and clusters. These exist in sm_90a code alone, and are empty in any other.
#pragma once

#include "kernels/cuda/common/vector.cuh"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#define FKQ_HOPPER(...) asm volatile(__VA_ARGS__)
#else
#define FKQ_HOPPER(...) static_cast<void>(sizeof(#__VA_ARGS__))
#endif

namespace fkq::cuda {

/// The matrix units read tiles of 128-byte rows, in which chunk c of row r lies at place c ^ (r % 8).
inline constexpr int kRowBytes = 128;

FKQ_DEVICE unsigned swizzled(int row, int byte) { return row * kRowBytes + (byte ^ (row % 8 * 16)); }

/// Describes such a tile, whose groups of eight rows lie 1024 bytes apart.
FKQ_DEVICE std::uint64_t tile_at(unsigned address) {
  constexpr std::uint64_t kSwizzleAndStride = std::uint64_t{1} << 30 | 64;
  return kSwizzleAndStride << 32 | (64U << 16 | (address & 0x3ffff) >> 4);
}

#define FKQ_SUMS_8(i)                                                                                \
  "+f"(sums[i]), "+f"(sums[(i) + 1]), "+f"(sums[(i) + 2]), "+f"(sums[(i) + 3]), "+f"(sums[(i) + 4]), \
      "+f"(sums[(i) + 5]), "+f"(sums[(i) + 6]), "+f"(sums[(i) + 7])
#define FKQ_SUMS_16(i) FKQ_SUMS_8(i), FKQ_SUMS_8((i) + 8)
#define FKQ_SUMS_32(i) FKQ_SUMS_16(i), FKQ_SUMS_16((i) + 16)
#define FKQ_SUMS_64(i) FKQ_SUMS_32(i), FKQ_SUMS_32((i) + 32)
#define FKQ_NAMES_8 "%0, %1, %2, %3, %4, %5, %6, %7"
#define FKQ_NAMES_16 FKQ_NAMES_8 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define FKQ_NAMES_32 FKQ_NAMES_16 ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define FKQ_NAMES_64                                                                 \
  FKQ_NAMES_32                                                                       \
  ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47" \
  ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
// The operands that follow the sums are numbered from their count.
#define FKQ_WGMMA_OF(type, columns, count, first, second, third, fourth)                                        \
  FKQ_HOPPER("{ .reg .pred p; setp.ne.u32 p, %" #third ", 0; wgmma.mma_async.sync.aligned.m64n" #columns        \
             "k16.f32." type "." type " {" FKQ_NAMES_##count "}, %" #first ", %" #second ", p, 1, 1, %" #fourth \
                                                             ", 0; }" : FKQ_SUMS_##count(0) : "l"(a),           \
             "l"(b), "r"(adds), "n"(int{kTransposed}))
#define FKQ_WGMMA(columns, ...)                                                                                \
  if constexpr (kColumns == (columns) && std::is_same_v<T, __half>) FKQ_WGMMA_OF("f16", columns, __VA_ARGS__); \
  if constexpr (kColumns == (columns) && !std::is_same_v<T, __half>) FKQ_WGMMA_OF("bf16", columns, __VA_ARGS__)

/// Starts sums (64 x kColumns) = a (64 x 16) times b (kColumns x 16) transposed, plus the sums so far if `adds`, across
/// four warps. With `kTransposed`, a's tile lies terms by rows. Warp w of the four gets rows 16w to 16w + 15; of those,
/// lane 4g + t has in sums[4j] to sums[4j + 3] the columns 8j + 2t and 8j + 2t + 1 of row g, then of row g + 8.
template <class T, int kColumns, bool kTransposed>
FKQ_DEVICE void start_product([[maybe_unused]] float* sums, [[maybe_unused]] std::uint64_t a,
                              [[maybe_unused]] std::uint64_t b, [[maybe_unused]] int adds) {
  FKQ_WGMMA(16, 8, 8, 9, 10, 11);
  FKQ_WGMMA(32, 16, 16, 17, 18, 19);
  FKQ_WGMMA(64, 32, 32, 33, 34, 35);
  FKQ_WGMMA(128, 64, 64, 65, 66, 67);
}

/// Makes this thread's writes to shared memory visible to the matrix units. A barrier must follow.
FKQ_DEVICE void publish_tiles() { FKQ_HOPPER("fence.proxy.async.shared::cta;" :: : "memory"); }
FKQ_DEVICE void begin_products() { FKQ_HOPPER("wgmma.fence.sync.aligned;" :: : "memory"); }
FKQ_DEVICE void commit_products() { FKQ_HOPPER("wgmma.commit_group.sync.aligned;" :: : "memory"); }

template <int kCount>
FKQ_DEVICE void await_products([[maybe_unused]] float (&sums)[kCount]) {
  FKQ_HOPPER("wgmma.wait_group.sync.aligned 0;" :: : "memory");
  // This keeps the compiler from reading a sum before the wait.
  FKQ_UNROLL
  for (int i = 0; i < kCount; ++i) FKQ_HOPPER("" : "+f"(sums[i])::"memory");
}

/// Stores four 8x8 matrices of 16-bit values. Lane 8i + r gives the address of row r of matrix i, as it is stored.
template <bool kTransposed>
FKQ_DEVICE void store_matrices([[maybe_unused]] unsigned row, [[maybe_unused]] const uint4& pairs) {
  if constexpr (kTransposed) {
    FKQ_HOPPER("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row), "r"(pairs.x),
               "r"(pairs.y), "r"(pairs.z), "r"(pairs.w));
  } else {
    FKQ_HOPPER("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row), "r"(pairs.x),
               "r"(pairs.y), "r"(pairs.z), "r"(pairs.w));
  }
}

/// Says that this block has started, so that others of its cluster may write to its shared memory after
/// `await_cluster`.
FKQ_DEVICE void greet_cluster() { FKQ_HOPPER("barrier.cluster.arrive.relaxed.aligned;" :: : "memory"); }
/// Says that this thread's writes to other blocks are done.
FKQ_DEVICE void release_to_cluster() { FKQ_HOPPER("barrier.cluster.arrive.aligned;" :: : "memory"); }
FKQ_DEVICE void await_cluster() { FKQ_HOPPER("barrier.cluster.wait.aligned;" :: : "memory"); }

FKQ_DEVICE void store_in_block([[maybe_unused]] int rank, [[maybe_unused]] unsigned address,
                               [[maybe_unused]] const float* four) {
  FKQ_HOPPER(
      "{ .reg .u32 there; mapa.shared::cluster.u32 there, %0, %1; st.shared::cluster.v4.f32 [there], {%2, %3, %4, %5}; "
      "}" ::"r"(address),
      "r"(rank), "f"(four[0]), "f"(four[1]), "f"(four[2]), "f"(four[3]));
}

}  // namespace fkq::cuda
