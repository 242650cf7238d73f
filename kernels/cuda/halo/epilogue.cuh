// How the halo kernel's sums become outputs. A warp's positions are neighbours: in block b, the half h of the matrix
// units' rows has those from 8 (h blocks + b).
#pragma once

#include "kernels/cuda/halo/parameters.cuh"

namespace fkq::cuda::halo {

template <class T>
FKQ_DEVICE float2 affine_of(const Parameters& p, int group, int filter) {
  if (filter >= p.output.filters) return {};
  filter += group * p.output.filters;
  return p.destination.affine<T>(filter, filter);
}

/// Stores one warp's part of a tile.
template <class T, TileShape kTile>
class Finisher {
 public:
  /// `affine` is in shared memory, by filter of the tile.
  FKQ_DEVICE Finisher(const Parameters& p, const Tile& tile, int warp, const float2* affine)
      : p_(p),
        out_(p.output),
        affine_(affine),
        patch_(reinterpret_cast<float*>(shared_memory() + p.patches_at) +
               warp * kTile.patch_filters() * kTile.patch_pitch()),
        first_position_(tile.first_position + warp * kTile.warp_positions()),
        start_((tile.group * out_.filters + tile.filter_tile * kTile.filters) * out_.filter_stride),
        filters_(out_.filters - tile.filter_tile * kTile.filters) {}

  FKQ_DEVICE void finish(const float* sums) const {
    if (out_.store == Store::singles) {
      store_patches<1, false>(sums);
    } else if (p_.destination.epilogue.only_clamps()) {
      store_vectors<true>(sums);
    } else {
      store_vectors<false>(sums);
    }
  }

 private:
  template <bool kOnlyClamps>
  FKQ_DEVICE void store_vectors(const float* sums) const {
    if (out_.store == Store::runs) return store_runs<kOnlyClamps>(sums);
    if constexpr (kOnlyClamps && sizeof(T) == 2) {
      if (p_.destination.addend == nullptr) return store_rounded_patches(sums);
    }
    store_patches<2, kOnlyClamps>(sums);
  }

  /// Of the tile's first filter at one of the warp's positions.
  [[nodiscard]] FKQ_DEVICE Spot spot_of(int position) const {
    const Pixel pixel = p_.sheets.pixel_at(first_position_ + position);
    const bool is_in_sheet = pixel.y < out_.height && pixel.column < p_.sheets.strip_width;
    return {start_ + pixel.image * out_.image_stride + pixel.z * out_.z_stride + pixel.y * out_.y_stride +
                pixel.x * out_.x_stride,
            is_in_sheet && pixel.image < p_.sheets.images && pixel.x < out_.width};
  }

  /// The weights were packed in an order that gives each thread runs of neighbouring filters, at two positions.
  template <bool kOnlyClamps>
  FKQ_DEVICE void store_runs(const float* sums) const {
    constexpr int kRun = kTile.run(sizeof(T));
    constexpr int kQuad = 4;
    constexpr int kFilters = std::min(kTile.filters, 32);
    constexpr int kCount = kFilters / 2;
    constexpr int kBlockBatches = kTile.filters / kFilters;
    const auto sum_index = [](int batch, int i) {
      const int run = i / kRun;
      return batch * kCount + run / 2 * 2 * kRun + i % kRun / 2 * 4 + run % 2 * 2 + i % 2;
    };
#pragma unroll unrolling(kOnlyClamps, kTile.blocks)
    for (int block = 0; block < kTile.blocks; ++block) {
      const int position = 8 * block + lane_number() / kQuad;
      const Spot spots[] = {spot_of(position), spot_of(position + 8 * kTile.blocks)};
#pragma unroll unrolling(kOnlyClamps, kBlockBatches)
      for (int batch = 0; batch < kBlockBatches; ++batch) {
        Vector<float, kCount> values;
        take_batch<kCount, kTile.blocks * kBlockBatches>(values, sums, block * kBlockBatches + batch, sum_index);
        // Without it, the compiler keeps all affines for the next block, and runs out of registers.
        __syncwarp();
        const auto filter_of = [&](int run) {
          return batch * kFilters + (run / 2 * kQuad + lane_number() % kQuad) * kRun;
        };
        FKQ_UNROLL
        for (int i = 0; i < kCount; i += 2) {
          const auto two = *reinterpret_cast<const float4*>(affine_ + filter_of(i / kRun) + i % kRun);
          values[i] = values[i] * two.x + two.y;
          values[i + 1] = values[i + 1] * two.z + two.w;
        }
        p_.destination.write<T, kRun, kOnlyClamps>(values, [&](int run) {
          return Spot{spots[run % 2].offset + filter_of(run), spots[run % 2].exists && filter_of(run) < filters_};
        });
      }
    }
  }

  /// A patch lays a batch of sums out by filter and position, so that a warp's stores run along the pixels. A lane
  /// takes two positions from it.
  static constexpr int kBatchSums = kPatchValues / kWarpLanes;
  static constexpr int kBlockSums = kBatchSums / kTile.blocks;
  static constexpr int kPatchFilters = kTile.patch_filters();
  static constexpr int kPatches = kTile.filters / kPatchFilters;
  static constexpr int kRowLanes = kTile.warp_positions() / 2;

  static FKQ_DEVICE int sum_in_patch(int patch, int i) {
    return i / kBlockSums * (kTile.filters / 2) + patch * kBlockSums + i % kBlockSums;
  }
  /// The corner of the 8 filters by 8 positions that hold sum `i` of a batch.
  static FKQ_DEVICE int corner_filter(int i) { return i % kBlockSums / 4 * 8; }
  static FKQ_DEVICE int corner_position(int i) { return 8 * (i % 4 / 2 * kTile.blocks + i / kBlockSums); }
  /// The row from which this lane takes its values `i` and `i` + 1.
  static FKQ_DEVICE int row_of(int i) { return lane_number() / kRowLanes + i / 2 * (kWarpLanes / kRowLanes); }

  /// Finishes the sums first, so that only 16-bit pairs pass through the patch.
  FKQ_DEVICE void store_rounded_patches(const float* sums) const {
    constexpr int kPitch = kTile.warp_positions() + kChunkValues<T>;
    constexpr int kSumsOfFourMatrices = 8;
    T* const patch = reinterpret_cast<T*>(patch_);
    const int position = lane_number() % kRowLanes * 2;
    const Spot pixel = spot_of(position);
    FKQ_UNROLL
    for (int number = 0; number < kPatches; ++number) {
      if (number * kPatchFilters >= filters_) break;
      __syncwarp();
      FKQ_UNROLL
      for (int first = 0; first < kBatchSums; first += kSumsOfFourMatrices) {
        Vector<float, kSumsOfFourMatrices> values;
        FKQ_UNROLL
        for (int i = 0; i < kSumsOfFourMatrices; i += 2) {
          const int filter = number * kPatchFilters + corner_filter(first + i) + lane_number() % 4 * 2;
          const auto two = *reinterpret_cast<const float4*>(affine_ + filter);
          values[i] = sums[sum_in_patch(number, first + i)] * two.x + two.y;
          values[i + 1] = sums[sum_in_patch(number, first + i + 1)] * two.z + two.w;
        }
        const int own = first + lane_number() / 8 * 2;
        const T* const row = patch + (corner_filter(own) + lane_number() % 8) * kPitch + corner_position(own);
        store_matrices<true>(shared_address(row), from_bits<uint4>(p_.destination.epilogue.clamp_and_pack<T>(values)));
      }
      __syncwarp();
      Packed<T, 2> pairs[kBatchSums / 2];
      FKQ_UNROLL
      for (int i = 0; i < kBatchSums; i += 2) pairs[i / 2] = load_packed<2>(patch + row_of(i) * kPitch + position);
      FKQ_UNROLL
      for (int i = 0; i < kBatchSums; i += 2) {
        const int filter = number * kPatchFilters + row_of(i);
        T* const to = advanced(static_cast<T*>(p_.destination.data), pixel.offset + filter * out_.filter_stride);
        store_packed_if(pixel.exists && filter < filters_, to, pairs[i / 2]);
      }
    }
  }

  template <int kWidth, bool kOnlyClamps>
  FKQ_DEVICE void store_patches(const float* sums) const {
    const int position = lane_number() % kRowLanes * kWidth;
    const int second = kWidth == 2 ? 1 : kRowLanes;
    const Spot spots[] = {spot_of(position), kWidth == 2 ? Spot{} : spot_of(position + second)};
    float* const own = patch_ + lane_number() % 4 * 2 * kTile.patch_pitch() + lane_number() / 4;
#pragma unroll unrolling(kOnlyClamps, kPatches)
    for (int batch = 0; batch < kPatches; ++batch) {
      if (batch * kPatchFilters >= filters_) break;
      Vector<float, kBatchSums> values;
      take_batch<kBatchSums, kPatches>(values, sums, batch, [](int patch, int i) { return sum_in_patch(patch, i); });
      __syncwarp();
      FKQ_UNROLL
      for (int i = 0; i < kBatchSums; ++i)
        own[(corner_filter(i) + i % 2) * kTile.patch_pitch() + corner_position(i)] = values[i];
      __syncwarp();
      FKQ_UNROLL
      for (int i = 0; i < kBatchSums; i += 2) {
        const float2 affine = affine_[batch * kPatchFilters + row_of(i)];
        const float* const from = patch_ + row_of(i) * kTile.patch_pitch() + position;
        const float2 two = kWidth == 2 ? *reinterpret_cast<const float2*>(from) : float2{from[0], from[second]};
        values[i] = two.x * affine.x + affine.y;
        values[i + 1] = two.y * affine.x + affine.y;
      }
      p_.destination.write<T, kWidth, kOnlyClamps>(values, [&](int run) {
        const int filter = batch * kPatchFilters + row_of(run * kWidth);
        const Spot pixel = spots[run * kWidth % 2];
        return Spot{pixel.offset + filter * out_.filter_stride, pixel.exists && filter < filters_};
      });
    }
  }

  const Parameters& p_;
  const Output& out_;
  const float2* affine_;
  float* patch_;
  int first_position_;
  int start_;
  /// From the tile's first to the group's last.
  int filters_;
};

}  // namespace fkq::cuda::halo
