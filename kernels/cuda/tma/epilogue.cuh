// How the tma kernel's sums become outputs. They are finished and rounded in the order of the matrix units, so that
// only the output's own bytes pass through shared memory.
#pragma once

#include "kernels/cuda/tma/parameters.cuh"

namespace fkq::cuda::tma {

/// Where the outputs of one consumer's tile lie. See `PatchCopier`.
template <Form kForm>
struct TileOutputs {
  [[nodiscard]] FKQ_DEVICE bool has_row(int row) const { return row < tile.end_row - tile.row; }
  [[nodiscard]] FKQ_DEVICE bool has_column(int column) const { return column < p.columns - tile.column; }

  [[nodiscard]] FKQ_DEVICE int row_offset(int row) const {
    const int in_batch = scatters(kForm) ? p.scattering.rows.offset(tile.row + row) : (tile.row + row) * p.row_stride;
    return tile.batch * p.batch_stride + in_batch;
  }

  [[nodiscard]] FKQ_DEVICE int column_offset(int column) const {
    if (scatters(kForm)) return scattered_columns[column];
    int image = tile.column + column;
    const int pixel = p.image_columns.take(image);
    return image * p.image_stride + pixel;
  }

  [[nodiscard]] FKQ_DEVICE int run_bytes() const { return scatters(kForm) ? kChunkBytes : p.run_bytes; }

  const Parameters& p;
  Tile tile;
  /// With a scattering: a table in shared memory.
  int* scattered_columns;
};

/// Stores one warp's part of a consumer's tile.
template <class T, TileShape kTile, Form kForm>
class Finisher {
 public:
  /// Its tables in shared memory have that number, which no other consumer is using.
  FKQ_DEVICE Finisher(const Parameters& p, const Tile& tile, int warp, int tables)
      : p_(p),
        outputs_{p, tile, reinterpret_cast<int*>(shared_memory() + p.places_at) + tables * kTile.affines()},
        affine_(reinterpret_cast<float2*>(shared_memory() + p.affine_at) + tables * kTile.affines()),
        warp_(warp) {}

  /// Starts reading what `finish` needs. A barrier of the consumer must come between the two.
  FKQ_DEVICE void prepare() const {
    if constexpr (!scatters(kForm)) start_first_addends();
    const Tile& tile = outputs_.tile;
    const int first = p_.affine_follows_rows ? tile.row : tile.column;
    const int last = (p_.affine_follows_rows ? p_.rows : p_.columns) - 1;
    FKQ_UNROLL
    for (int place = thread_number() % kWarpgroupThreads; place < kTile.affines(); place += kWarpgroupThreads) {
      int index = std::min(first + place, last);
      if constexpr (scatters(kForm)) {
        outputs_.scattered_columns[place] = p_.scattering.columns.offset(index);
        index = p_.scattering.filter_of(index);
      }
      affine_[place] = p_.is_past_groups(tile) ? float2{0, 0}
                                               : p_.destination.affine<T>(tile.batch * p_.scale_batch_stride + index,
                                                                          tile.batch * p_.bias_batch_stride + index);
    }
  }

  FKQ_DEVICE void finish(const float* sums) const {
    // A scattering's addends are found through a table that was not ready before.
    if constexpr (kForm == Form::scattered_channels_last) start_first_addends();
#pragma unroll 1
    for (int number = 0; number < kPatches; ++number) {
      if constexpr (kForm == Form::scattered_channels_first) {
        store_pairs(sums, number);
      } else {
        if (has_addend()) await_copies<kMostWarpPatches - 1>(p_.warp_patches - 1);
        if (has_outputs(patch(number))) store_patch(sums, number);
        if (has_addend()) start_addend(number + p_.warp_patches);
      }
    }
  }

 private:
  static constexpr int kPatchColumns = kRowBytes / sizeof(T);
  /// A whole patch is one batch where the tile leaves registers for that.
  static constexpr int kMostSumsBesideWholePatch = 128;
  static constexpr int kBatchColumns =
      kTile.sums() <= kMostSumsBesideWholePatch && kForm != Form::scattered_channels_first ? kPatchColumns
                                                                                           : kNarrowBatchColumns;
  static constexpr int kBatchSums = sums_in_batch(kBatchColumns);
  static constexpr int kPatchBatches = kPatchColumns / kBatchColumns;
  static constexpr int kPatchesAcross = kTile.columns / kPatchColumns;
  static constexpr int kPatches = kTile.blocks * kPatchesAcross;
  using Batch = Vector<float, kBatchSums>;

  [[nodiscard]] FKQ_DEVICE bool has_addend() const { return p_.destination.addend != nullptr; }

  [[nodiscard]] FKQ_DEVICE Patch patch(int number) const {
    const int slot = warp_ * p_.warp_patches + (number & (p_.warp_patches - 1));
    return {.memory = shared_memory() + p_.patches_at + slot * patch_bytes(sizeof(T)),
            .row = number / kPatchesAcross * kStepRows + warp_ % kWarpgroupWarps * kWarpRows,
            .column = number % kPatchesAcross * kPatchColumns};
  }

  [[nodiscard]] FKQ_DEVICE bool has_outputs(const Patch& patch) const {
    return outputs_.has_row(patch.row) && outputs_.has_column(patch.column);
  }

  /// Each call ends a group of copies, so that those still under way can be counted.
  FKQ_DEVICE void start_addend(int number) const {
    const auto load = [&](const auto& copier) { copier.load(static_cast<const T*>(p_.destination.addend)); };
    if (number < kPatches && has_outputs(patch(number))) with_copier<T>(outputs_, patch(number), load);
    commit_copies();
  }

  /// Fills the warp's patches, and asks the cache for the rest of the tile.
  FKQ_DEVICE void start_first_addends() const {
    if (!has_addend()) return;
#pragma unroll 1
    for (int number = 0; number < p_.warp_patches; ++number) start_addend(number);
    const T* const addend = static_cast<const T*>(p_.destination.addend);
#pragma unroll 1
    for (int number = p_.warp_patches + lane_number() / kWarpRows; number < kPatches;
         number += kWarpLanes / kWarpRows) {
      const int row = patch(number).row + lane_number() % kWarpRows;
      const int column = patch(number).column;
      if (outputs_.has_row(row) && outputs_.has_column(column))
        prefetch_line(advanced(addend, outputs_.row_offset(row) + outputs_.column_offset(column)));
    }
  }

  /// The sums of one of a patch's batches, times their scales and plus their bias.
  [[nodiscard]] FKQ_DEVICE Batch batch_of(const float* sums, int number, int batch) const {
    const Patch corner = patch(number);
    const int first = p_.affine_follows_rows ? corner.row : corner.column + batch * kBatchColumns;
    return scaled_batch<kBatchSums, kPatches, kPatchBatches * kBatchSums>(sums + batch * kBatchSums, number,
                                                                          affine_ + first, p_.affine_follows_rows);
  }

  FKQ_DEVICE void store_patch(const float* sums, int number) const {
    const Epilogue& epilogue = p_.destination.epilogue;
    __syncwarp();
    FKQ_UNROLL
    for (int batch = 0; batch < kPatchBatches; ++batch) {
      const BatchInPatch<T, kBatchColumns> cells(patch(number), batch);
      Batch values = batch_of(sums, number, batch);
      if (has_addend()) {
        const Batch addends = cells.read();
        FKQ_UNROLL
        for (int i = 0; i < kBatchSums; ++i) values[i] += epilogue.beta * addends[i];
      }
      cells.write(epilogue.activate_and_pack<T>(values));
    }
    __syncwarp();
    with_copier<T>(outputs_, patch(number),
                   [&](const auto& copier) { copier.store(static_cast<T*>(p_.destination.data)); });
    __syncwarp();
  }

  /// Neighbouring rows are neighbours in memory, so pairs of columns go straight from registers.
  FKQ_DEVICE void store_pairs(const float* sums, int number) const {
    const Patch corner = patch(number);
    if (!has_outputs(corner)) return;
    const int rows[] = {corner.row + row_of_sum(0), corner.row + row_of_sum(kPair)};
    const int row_offsets[] = {outputs_.row_offset(rows[0]), outputs_.row_offset(rows[1])};
    FKQ_UNROLL
    for (int batch = 0; batch < kPatchBatches; ++batch) {
      Batch values = batch_of(sums, number, batch);
      p_.destination.write<T, kPair, false>(values, [&](int run) {
        const int column = corner.column + batch * kBatchColumns + column_of_sum(run * kPair);
        return Spot{row_offsets[run % 2] + outputs_.column_offset(column),
                    outputs_.has_row(rows[run % 2]) && outputs_.has_column(column)};
      });
    }
  }

  const Parameters& p_;
  TileOutputs<kForm> outputs_;
  float2* affine_;
  int warp_;
};

}  // namespace fkq::cuda::tma
