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

/// One instruction, a step, takes this many rows of its first factor, and this much of each row. That is two chunks.
inline constexpr int kStepRows = 64;
inline constexpr int kStepBytes = 32;
inline constexpr int kChunkBytes = 16;

/// Describes such a tile, whose groups of eight rows lie 1024 bytes apart. A transposed one that is wider than a row
/// goes on `panel_bytes` later.
FKQ_DEVICE std::uint64_t tile_at(unsigned address, unsigned panel_bytes = 1024) {
  constexpr std::uint64_t kSwizzleAndStride = std::uint64_t{1} << 30 | 64;
  return kSwizzleAndStride << 32 | (panel_bytes / kChunkBytes << 16 | (address & 0x3ffff) >> 4);
}

/// Describes a tile without swizzling. Eight rows of one 16-byte chunk are contiguous. The next eight rows lie
/// `row_group_chunks` further on, and the same rows' second chunk `plane_chunks`.
FKQ_DEVICE std::uint64_t planes_at(unsigned address, unsigned plane_chunks, unsigned row_group_chunks) {
  return std::uint64_t{row_group_chunks} << 32 | (plane_chunks << 16 | (address & 0x3ffff) >> 4);
}

/// Describes a tile whose rows have 2, 4 or 8 chunks. The next eight rows lie `row_group_chunks` further on. It may
/// start at any row, since the swizzling goes by the address: see `swizzled_address`.
FKQ_DEVICE std::uint64_t rows_at(unsigned address, unsigned row_chunks, unsigned row_group_chunks) {
  const std::uint64_t swizzle = row_chunks == 8 ? 1 : 4 - row_chunks / 2;
  return swizzle << 62 | planes_at(address, 1, row_group_chunks);
}

/// Where a chunk of such a tile really lies.
FKQ_DEVICE unsigned swizzled_address(unsigned address, unsigned row_chunks) {
  return address ^ (address / kRowBytes & (row_chunks - 1)) * kChunkBytes;
}

#define FKQ_SUMS_4(i) "+f"(sums[i]), "+f"(sums[(i) + 1]), "+f"(sums[(i) + 2]), "+f"(sums[(i) + 3])
#define FKQ_SUMS_8(i) FKQ_SUMS_4(i), FKQ_SUMS_4((i) + 4)
#define FKQ_SUMS_16(i) FKQ_SUMS_8(i), FKQ_SUMS_8((i) + 8)
#define FKQ_SUMS_32(i) FKQ_SUMS_16(i), FKQ_SUMS_16((i) + 16)
#define FKQ_SUMS_64(i) FKQ_SUMS_32(i), FKQ_SUMS_32((i) + 32)
#define FKQ_SUMS_80(i) FKQ_SUMS_64(i), FKQ_SUMS_16((i) + 64)
#define FKQ_SUMS_96(i) FKQ_SUMS_64(i), FKQ_SUMS_32((i) + 64)
#define FKQ_SUMS_128(i) FKQ_SUMS_64(i), FKQ_SUMS_64((i) + 64)
#define FKQ_NAMES_4 "%0, %1, %2, %3"
#define FKQ_NAMES_8 FKQ_NAMES_4 ", %4, %5, %6, %7"
#define FKQ_NAMES_16 FKQ_NAMES_8 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define FKQ_NAMES_32 FKQ_NAMES_16 ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define FKQ_NAMES_48 FKQ_NAMES_32 ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47"
#define FKQ_NAMES_64 FKQ_NAMES_48 ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define FKQ_NAMES_80 FKQ_NAMES_64 ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79"
#define FKQ_NAMES_96 FKQ_NAMES_80 ", %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"
#define FKQ_NAMES_128                                                                            \
  FKQ_NAMES_96                                                                                   \
  ", %96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111" \
  ", %112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
// The operands that follow the sums are numbered from their count.
#define FKQ_WGMMA_OF(types, transposes, columns, count, a_at, b_at, adds_at)                                     \
  FKQ_HOPPER("{ .reg .pred p; setp.ne.u32 p, %" #adds_at ", 0; wgmma.mma_async.sync.aligned.m64n" #columns types \
             " {" FKQ_NAMES_##count "}, %" #a_at ", %" #b_at ", p, 1, 1" transposes                              \
                                    "; }" : FKQ_SUMS_##count(0) : "l"(a),                                        \
             "l"(b), "r"(adds), "n"(int{kTransposesA}), "n"(int{kTransposesB}))
#define FKQ_WGMMA(columns, count, a_at, b_at, adds_at, fourth, fifth)                                   \
  if constexpr (kColumns == (columns) && std::is_same_v<T, __half>)                                     \
    FKQ_WGMMA_OF("k16.f32.f16.f16", ", %" #fourth ", %" #fifth, columns, count, a_at, b_at, adds_at);   \
  if constexpr (kColumns == (columns) && std::is_same_v<T, __nv_bfloat16>)                              \
    FKQ_WGMMA_OF("k16.f32.bf16.bf16", ", %" #fourth ", %" #fifth, columns, count, a_at, b_at, adds_at); \
  if constexpr (kColumns == (columns) && std::is_same_v<T, __nv_fp8_e4m3>)                              \
    FKQ_WGMMA_OF("k32.f32.e4m3.e4m3", "", columns, count, a_at, b_at, adds_at);                         \
  if constexpr (kColumns == (columns) && std::is_same_v<T, float>)                                      \
  FKQ_WGMMA_OF("k8.f32.tf32.tf32", "", columns, count, a_at, b_at, adds_at)

/// Starts sums (64 x kColumns) = a (64 x 32 bytes) times b (kColumns x 32 bytes) transposed, plus the sums so far if
/// `adds`, across four warps. `float` stands for TF32. A transposed tile of 16-bit values has a row for each term.
/// Warp w of the four gets rows 16w to 16w + 15; of those, lane 4g + t has in sums[4j] to sums[4j + 3] the columns
/// 8j + 2t and 8j + 2t + 1 of row g, then of row g + 8.
template <class T, int kColumns, bool kTransposesA = false, bool kTransposesB = false>
FKQ_DEVICE void start_product([[maybe_unused]] float* sums, [[maybe_unused]] std::uint64_t a,
                              [[maybe_unused]] std::uint64_t b, [[maybe_unused]] int adds) {
  FKQ_WGMMA(8, 4, 4, 5, 6, 7, 8);
  FKQ_WGMMA(16, 8, 8, 9, 10, 11, 12);
  FKQ_WGMMA(32, 16, 16, 17, 18, 19, 20);
  FKQ_WGMMA(64, 32, 32, 33, 34, 35, 36);
  FKQ_WGMMA(128, 64, 64, 65, 66, 67, 68);
  FKQ_WGMMA(160, 80, 80, 81, 82, 83, 84);
  FKQ_WGMMA(192, 96, 96, 97, 98, 99, 100);
  FKQ_WGMMA(256, 128, 128, 129, 130, 131, 132);
}

/// Makes this thread's writes to shared memory visible to the matrix units. A barrier must follow.
FKQ_DEVICE void publish_tiles() { FKQ_HOPPER("fence.proxy.async.shared::cta;" :: : "memory"); }
FKQ_DEVICE void begin_products() { FKQ_HOPPER("wgmma.fence.sync.aligned;" :: : "memory"); }
FKQ_DEVICE void commit_products() { FKQ_HOPPER("wgmma.commit_group.sync.aligned;" :: : "memory"); }

/// Waits for all groups of products but the last.
FKQ_DEVICE void await_earlier_products() { FKQ_HOPPER("wgmma.wait_group.sync.aligned 1;" :: : "memory"); }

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
