// The shallow kernel: each warp sums 64 pixels of a tile for all of its block's filters.
#pragma once

#include "kernels/cuda/shallow/loader.cuh"

namespace fkq::cuda::shallow {

inline constexpr int kPixelFragments = kWarpPixels / kFragmentRows;

FKQ_DEVICE int first_warp_pixel() { return thread_number() / kWarpLanes * kWarpPixels; }

/// The terms of one of a lane's words in a step. Those past the last give zero, since a weight of zero would turn an
/// infinity into a NaN.
template <class T>
class WordTerms {
 public:
  FKQ_DEVICE WordTerms(const Parameters& p, int step, int word) {
    const int term = (2 * step + word) * kChunkValues<T> + lane_number() % 4 * kTerms;
    const int* const all = reinterpret_cast<const int*>(shared_memory() + p.terms_at);
    places_ = from_bits<Vector<int, kTerms>>(load_packed<kTerms>(all + term));
    count_ = p.stage_terms - term;
  }

  [[nodiscard]] FKQ_DEVICE unsigned gather(const std::byte* corner) const {
    const auto value = [&](int i) { return *reinterpret_cast<const Word<sizeof(T)>*>(corner + places_[i]); };
    if constexpr (kTerms == 1) {
      return rounded_to_tf32(value(0)) & (count_ > 0 ? ~0U : 0);
    } else {
      // The bytes 2 and 3 of a loaded value are zero.
      constexpr unsigned kBoth = 0x5410;
      constexpr unsigned kFirstAlone = 0x3210;
      constexpr unsigned kNeither = 0x3232;
      const unsigned of_fewer = count_ == 1 ? kFirstAlone : kNeither;
      return __byte_perm(value(0), value(1), count_ > 1 ? kBoth : of_fewer);
    }
  }

 private:
  static constexpr int kTerms = 4 / sizeof(T);

  Vector<int, kTerms> places_;
  int count_;
};

/// Sums lie as `start_product`'s do, one block of `kWarpRows` rows after the other.
template <class T, Shape kShape>
FKQ_DEVICE void multiply_step(float (&sums)[kShape.sums()], const uint2 (&pixels)[kPixelFragments], unsigned weights,
                              int pitch) {
  constexpr int kRowSums = kShape.columns() / 2;
  FKQ_UNROLL
  for (int block = 0; block < kShape.filters / kWarpRows; ++block) {
    const uint4 filters = load_matrices(weights + block * kWarpRows * pitch);
    FKQ_UNROLL
    for (int i = 0; i < kPixelFragments; ++i) {
      if constexpr (kShape.has_pixel_rows) {
        const uint2& upper = pixels[i / 2 * 2];
        const uint2& lower = pixels[i / 2 * 2 + 1];
        add_product<T>(sums + i / 2 * kRowSums + (2 * block + i % 2) * kFragmentSums,
                       {upper.x, lower.x, upper.y, lower.y},
                       i % 2 == 0 ? uint2{filters.x, filters.y} : uint2{filters.z, filters.w});
      } else {
        add_product<T>(sums + block * kRowSums + i * kFragmentSums, filters, pixels[i]);
      }
    }
  }
}

/// Where a lane points `load_matrices` for the first step of the first filters.
template <Shape kShape>
FKQ_DEVICE unsigned own_weights(const Parameters& p) {
  const int matrix = lane_number() / kFragmentRows;
  const int filter = (kShape.has_pixel_rows ? matrix / 2 : matrix % 2) * kFragmentRows + lane_number() % kFragmentRows;
  const int chunk = kShape.has_pixel_rows ? matrix % 2 : matrix / 2;
  return shared_address(shared_memory()) + p.weights_at + filter * p.weights.pitch + chunk * kChunkBytes;
}

/// `windows` has the bytes from the stage's corner to those of the lane's pixels.
template <class T, Shape kShape>
FKQ_DEVICE void multiply_stage(const Parameters& p, const std::byte* corner, const int (&windows)[kPixelFragments],
                               int channel_block, float (&sums)[kShape.sums()]) {
  unsigned weights = own_weights<kShape>(p) + channel_block * p.stage_steps * kStepBytes;
#pragma unroll 1
  for (int step = 0; step < p.stage_steps; ++step, weights += kStepBytes) {
    const WordTerms<T> first(p, step, 0);
    const WordTerms<T> second(p, step, 1);
    uint2 pixels[kPixelFragments];
    FKQ_UNROLL
    for (int i = 0; i < kPixelFragments; ++i)
      pixels[i] = {first.gather(corner + windows[i]), second.gather(corner + windows[i])};
    multiply_step<T, kShape>(sums, pixels, weights, p.weights.pitch);
  }
}

/// Where the outputs of one warp lie. See `PatchCopier`.
template <Shape kShape>
struct WarpOutputs {
  [[nodiscard]] FKQ_DEVICE Spot pixel(int number) const {
    const Output& out = p.output;
    int row = first_warp_pixel() + number;
    const int x = tile.x + p.tile_width.take(row);
    const int y = tile.y + row;
    return {tile.image * out.image_stride + tile.z * out.z_stride + y * out.y_stride + x * out.x_stride,
            row < p.tile_height && y < out.height && x < out.width};
  }

  [[nodiscard]] FKQ_DEVICE Spot filter(int number) const {
    return {(filters.first + number) * p.output.filter_stride, number < filters.count};
  }

  [[nodiscard]] FKQ_DEVICE Spot row(int number) const { return kShape.has_pixel_rows ? pixel(number) : filter(number); }
  [[nodiscard]] FKQ_DEVICE Spot column(int number) const {
    return kShape.has_pixel_rows ? filter(number) : pixel(number);
  }
  [[nodiscard]] FKQ_DEVICE bool has_row(int number) const { return row(number).exists; }
  [[nodiscard]] FKQ_DEVICE bool has_column(int number) const { return column(number).exists; }
  [[nodiscard]] FKQ_DEVICE int row_offset(int number) const { return row(number).offset; }
  [[nodiscard]] FKQ_DEVICE int column_offset(int number) const { return column(number).offset; }
  [[nodiscard]] FKQ_DEVICE int run_bytes() const { return p.output.run_bytes; }

  const Parameters& p;
  Tile tile;
  FilterTile filters;
};

template <class T, Shape kShape>
FKQ_DEVICE void store_sums(const WarpOutputs<kShape>& outputs, const float* sums) {
  constexpr int kPatchColumns = std::min<int>(kRowBytes / sizeof(T), kShape.columns());
  constexpr int kPatchBatches = kPatchColumns / kNarrowBatchColumns;
  constexpr int kBatchSums = sums_in_batch(kNarrowBatchColumns);
  constexpr int kPatchesAcross = kShape.columns() / kPatchColumns;
  constexpr int kPatches = kShape.rows() / kWarpRows * kPatchesAcross;
  const Parameters& p = outputs.p;
  const Epilogue& epilogue = p.destination.epilogue;
  const auto* const affines = reinterpret_cast<const float2*>(shared_memory());
#pragma unroll 1
  for (int number = 0; number < kPatches; ++number) {
    const Patch patch{.memory = shared_memory() + p.patches_at + thread_number() / kWarpLanes * patch_bytes(sizeof(T)),
                      .row = number / kPatchesAcross * kWarpRows,
                      .column = number % kPatchesAcross * kPatchColumns};
    __syncwarp();
    FKQ_UNROLL
    for (int batch = 0; batch < kPatchBatches; ++batch) {
      const int filter = kShape.has_pixel_rows ? patch.column + batch * kNarrowBatchColumns : patch.row;
      auto values = scaled_batch<kBatchSums, kPatches, kPatchBatches * kBatchSums>(
          sums + batch * kBatchSums, number, affines + filter, !kShape.has_pixel_rows);
      BatchInPatch<T, kNarrowBatchColumns>(patch, batch).write(epilogue.activate_and_pack<T>(values));
    }
    __syncwarp();
    with_copier<T>(outputs, patch, [&](const auto& copier) { copier.store(static_cast<T*>(p.destination.data)); });
  }
}

/// A pixel past the tile's last row repeats one of that row.
template <class T>
FKQ_DEVICE int window_of(const Parameters& p, int pixel) {
  const int x = p.tile_width.take(pixel);
  const int y = std::min(pixel, p.tile_height - 1);
  return (y * p.input.y.step * p.input.rows.pitch + x * p.input.x.step) * int{sizeof(T)};
}

template <class T, std::size_t kShapeNumber>
__global__ void __launch_bounds__(kMostWarps* kWarpLanes, kShapes[kShapeNumber].resident_blocks())
    convolve_lines(const __grid_constant__ Parameters p) {
  constexpr Shape kShape = kShapes[kShapeNumber];
  p.prefetch.start();
  const FilterTile filters(p, kShape.filters);
  list_terms<T>(p);
  int windows[kPixelFragments];
  FKQ_UNROLL
  for (int i = 0; i < kPixelFragments; ++i)
    windows[i] = window_of<T>(p, first_warp_pixel() + i * kFragmentRows + lane_number() / 4);
  await_inputs();
  admit_next_kernel();

  const int blocks = static_cast<int>(gridDim.x);
  int stage = 0;
  StageLines<T>(p, filters.group, static_cast<int>(blockIdx.x), 0, stage).start_copies();
  const int own_filter = filters.first + std::min(thread_number(), filters.count - 1);
  load_weights<T>(p, filters, kShape.filters);
  commit_copies();
  if (thread_number() < kShape.filters)
    reinterpret_cast<float2*>(shared_memory())[thread_number()] = p.destination.affine<T>(own_filter, own_filter);
#pragma unroll 1
  for (int tile = static_cast<int>(blockIdx.x); tile < p.tiles; tile += blocks) {
    float sums[kShape.sums()] = {};
#pragma unroll 1
    for (int block = 0; block < p.channel_blocks; ++block, stage ^= 1) {
      await_copies<0>(0);
      __syncthreads();
      const bool ends_tile = block + 1 == p.channel_blocks;
      const int next_tile = ends_tile ? tile + blocks : tile;
      if (next_tile < p.tiles)
        StageLines<T>(p, filters.group, next_tile, ends_tile ? 0 : block + 1, stage ^ 1).start_copies();
      const StageLines<T> lines(p, filters.group, tile, block, stage);
      lines.clear_left_padding();
      multiply_stage<T, kShape>(p, lines.corner(), windows, block, sums);
    }
    store_sums<T>(WarpOutputs<kShape>{p, Tile(p, tile), filters}, sums);
  }
}

}  // namespace fkq::cuda::shallow
