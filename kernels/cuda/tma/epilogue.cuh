// How the tma kernel's sums become outputs. Each warp turns them round in a patch of shared memory, so that its stores
// run along the rows, however those are aligned.
#pragma once

#include "kernels/cuda/tma/parameters.cuh"

namespace fkq::cuda::tma {

/// Stores one consumer's tile.
template <class T, TileShape kTile, Form kForm>
class Finisher {
 public:
  /// Its tables in shared memory have that number, which no other consumer is using.
  FKQ_DEVICE Finisher(const Parameters& p, const Tile& tile, int tables)
      : p_(p),
        tile_(tile),
        affine_(reinterpret_cast<float2*>(shared_memory() + p.affine_at) + tables * kTile.affines()),
        places_(reinterpret_cast<int*>(shared_memory() + p.places_at) + tables * kTile.affines()) {}

  /// Starts reading what `finish` needs. A barrier of the consumer must come between the two.
  FKQ_DEVICE void prepare() const {
    const int thread = thread_number() % kWarpgroupThreads;
    const int first = p_.affine_follows_rows ? tile_.row : tile_.column;
    const int last = (p_.affine_follows_rows ? p_.rows : p_.columns) - 1;
    FKQ_UNROLL
    for (int place = thread; place < kTile.affines(); place += kWarpgroupThreads) {
      int index = std::min(first + place, last);
      if constexpr (scatters(kForm)) {
        places_[place] = p_.scattering.columns.offset(index);
        index = p_.scattering.filter_of(index);
      }
      affine_[place] = p_.is_past_groups(tile_) ? float2{0, 0}
                                                : p_.destination.affine<T>(tile_.batch * p_.scale_batch_stride + index,
                                                                           tile_.batch * p_.bias_batch_stride + index);
    }
    if constexpr (!scatters(kForm)) prefetch_addend(thread);
  }

  FKQ_DEVICE void finish(const float* sums, int warp) const {
    constexpr int kWidth = kForm == Form::scattered_channels_first ? kPair : kRun;
    if constexpr (!scatters(kForm)) {
      if (!p_.has_runs) return store<1, false>(sums, warp);
    }
    p_.destination.epilogue.only_clamps() ? store<kWidth, true>(sums, warp) : store<kWidth, false>(sums, warp);
  }

 private:
  static constexpr int kCount = kPatchRows * kPatchColumns / kWarpLanes;
  static constexpr int kPanels = kTile.columns / kPatchColumns;

  static FKQ_DEVICE int lane() { return thread_number() % kWarpLanes; }

  FKQ_DEVICE void prefetch_addend(int row) const {
    const Spot spot = spot_of(row, 0);
    if (p_.destination.addend == nullptr || !p_.has_runs || row >= kTile.rows() || !spot.exists) return;
    prefetch(advanced(static_cast<const T*>(p_.destination.addend), spot.offset),
             std::min(int{kTile.columns}, p_.columns - tile_.column) * int{sizeof(T)});
  }

  /// Where a patch's row holds that column. The halves of each run lie apart, which avoids conflicts of banks.
  static FKQ_DEVICE int place_of(int column) {
    return column / 4 % 2 * (kPatchPitch / 2) + column / kRun * 4 + column % 4;
  }

  /// Within a patch, of a lane's value `i`. Pairs stay as the matrix units leave them.
  template <int kWidth>
  static FKQ_DEVICE int row_of(int i) {
    if (kWidth == kPair) return lane() / 4;
    return kWidth == 1 ? i / 2 : lane() / kRun + i / kRun * (kPatchRows / 2);
  }
  template <int kWidth>
  static FKQ_DEVICE int column_of(int i) {
    if (kWidth == kPair) return i / kPair * kRun + lane() % 4 * kPair + i % kPair;
    return kWidth == 1 ? lane() + i % 2 * kWarpLanes : lane() % kRun * kRun + i % kRun;
  }

  [[nodiscard]] FKQ_DEVICE Spot spot_of(int row, int column) const {
    const bool has_row = row < tile_.end_row - tile_.row;
    const bool has_column = column < p_.columns - tile_.column;
    const int batch_start = tile_.batch * p_.batch_stride;
    if constexpr (scatters(kForm)) {
      return {batch_start + p_.scattering.rows.offset(tile_.row + row) + places_[column], has_row && has_column};
    } else {
      const int start = batch_start + tile_.row * p_.row_stride + tile_.column;
      return {start + row * p_.row_stride + column, has_row && has_column};
    }
  }

  /// From the order of the matrix units to that of `row_of` and `column_of`.
  template <int kWidth>
  FKQ_DEVICE void turn_round(Vector<float, kCount>& values, float* patch) const {
    float* const own = patch + lane() / 4 * kPatchPitch + place_of(lane() % 4 * 2);
    __syncwarp();
    FKQ_UNROLL
    for (int i = 0; i < kCount; i += 2) *reinterpret_cast<float2*>(own + 2 * i) = {values[i], values[i + 1]};
    __syncwarp();
    constexpr int kTogether = std::min(kWidth, 4);
    FKQ_UNROLL
    for (int i = 0; i < kCount; i += kTogether) {
      const auto some = unpack<float>(
          load_packed<kTogether>(patch + row_of<kWidth>(i) * kPatchPitch + place_of(column_of<kWidth>(i))));
      FKQ_UNROLL
      for (int j = 0; j < kTogether; ++j) values[i + j] = some[j];
    }
  }

  template <int kWidth>
  FKQ_DEVICE void scale_and_shift(Vector<float, kCount>& values, int first_row, int first_column) const {
    if (p_.affine_follows_rows) {
      FKQ_UNROLL
      for (int i = 0; i < kCount; ++i) {
        const float2 affine = affine_[first_row + row_of<kWidth>(i)];
        values[i] = values[i] * affine.x + affine.y;
      }
      return;
    }
    constexpr int kOwnColumns = kWidth == kPair ? kCount : std::max(kWidth, kPatchColumns / kWarpLanes);
    FKQ_UNROLL
    for (int i = 0; i < kOwnColumns; ++i) {
      const float2 affine = affine_[first_column + column_of<kWidth>(i)];
      FKQ_UNROLL
      for (int j = i; j < kCount; j += kOwnColumns) values[j] = values[j] * affine.x + affine.y;
    }
  }

  template <int kWidth, bool kOnlyClamps>
  FKQ_DEVICE void store(const float* sums, int warp) const {
    constexpr int kPatches = kTile.blocks * kHalves * kPanels;
    float* const patch = reinterpret_cast<float*>(shared_memory() + p_.patches_at) + warp * kPatchRows * kPatchPitch;
    const auto sum_index = [](int number, int i) {
      const int half = number / kPanels;
      return half / kHalves * (kTile.columns / 2) + number % kPanels * (kPatchColumns / 2) + i / 2 * 4 +
             half % kHalves * 2 + i % 2;
    };
#pragma unroll unrolling(kOnlyClamps, kPatches)
    for (int number = 0; number < kPatches; ++number) {
      const int half = number / kPanels;
      const int row = half / kHalves * kStepRows + (warp % kWarpgroupWarps * kHalves + half % kHalves) * kPatchRows;
      const int column = number % kPanels * kPatchColumns;
      if (!spot_of(row, column).exists) continue;
      Vector<float, kCount> values;
      take_batch<kCount, kPatches>(values, sums, number, sum_index);
      if constexpr (kWidth != kPair) turn_round<kWidth>(values, patch);
      scale_and_shift<kWidth>(values, row, column);
      p_.destination.write<T, kWidth, kOnlyClamps>(values, [&](int run) {
        return spot_of(row + row_of<kWidth>(run * kWidth), column + column_of<kWidth>(run * kWidth));
      });
    }
  }

  const Parameters& p_;
  Tile tile_;
  float2* affine_;
  /// With a scattering: the offset of each column in the output.
  int* places_;
};

}  // namespace fkq::cuda::tma
