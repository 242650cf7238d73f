// A warp's outputs pass through a patch of shared memory, so that its loads and stores run along the output's rows,
// however those are aligned.
#pragma once

#include <numeric>

#include "kernels/cuda/common/finishing.cuh"
#include "kernels/cuda/common/mma_sync.cuh"

namespace fkq::cuda {

/// The pitch spreads a patch's rows over the banks.
constexpr int patch_pitch(int value_bytes) { return kRowBytes + kFragmentRows * value_bytes; }
constexpr int patch_bytes(int value_bytes) { return kWarpRows * patch_pitch(value_bytes); }

/// `kWarpRows` rows of `kRowBytes` each. Its corner is a row and a column of the tile.
struct Patch {
  std::byte* memory;
  int row;
  int column;
};

/// Moves a patch between shared and global memory, in runs of `kBytes`. Neighbouring lanes take neighbouring runs.
/// `Outputs` has `has_row`, `has_column`, `row_offset` and `column_offset`. An output's offset is the sum of the two.
template <class T, int kBytes, class Outputs>
class PatchCopier {
 public:
  FKQ_DEVICE PatchCopier(const Outputs& outputs, const Patch& patch) : outputs_(outputs), patch_(patch) {}

  /// Runs of 4 bytes and more arrive in the background, as `copy_async`s.
  FKQ_DEVICE void load(const T* from) const {
    FKQ_UNROLL
    for (int pass = 0; pass < kPasses; ++pass) {
      const Spot column = column_of(pass);
      Packed<T, kWidth> runs[kTurns];
      FKQ_UNROLL
      for (int turn = 0; turn < kTurns; ++turn) {
        const Spot spot = spot_of(column, turn);
        const unsigned is_missing = spot.exists ? 0 : 1;
        if constexpr (kIsAsync) {
          copy_async<kBytes>(shared_address(cell(pass, turn)), advanced(from, spot.offset), is_missing);
        } else {
          runs[turn] = load_packed_unless<kWidth>(advanced(from, spot.offset), is_missing);
        }
      }
      FKQ_UNROLL
      for (int turn = 0; turn < kTurns && !kIsAsync; ++turn) store_packed(cell(pass, turn), runs[turn]);
    }
  }

  FKQ_DEVICE void store(T* to) const {
    FKQ_UNROLL
    for (int pass = 0; pass < kPasses; ++pass) {
      const Spot column = column_of(pass);
      FKQ_UNROLL
      for (int first = 0; first < kTurns; first += kTogether) {
        Packed<T, kWidth> runs[kTogether];
        FKQ_UNROLL
        for (int i = 0; i < kTogether; ++i) runs[i] = load_packed<kWidth>(cell(pass, first + i));
        FKQ_UNROLL
        for (int i = 0; i < kTogether; ++i) {
          const Spot spot = spot_of(column, first + i);
          store_packed_if(spot.exists, advanced(to, spot.offset), runs[i]);
        }
      }
    }
  }

 private:
  static constexpr int kWidth = kBytes / sizeof(T);
  static constexpr bool kIsAsync = kBytes >= 4;
  static constexpr int kRowLanes = std::min(kRowBytes / kBytes, int{kWarpLanes});
  /// A row of the shortest runs takes two.
  static constexpr int kPasses = kRowBytes / kBytes / kRowLanes;
  static constexpr int kTurnRows = kWarpLanes / kRowLanes;
  static constexpr int kTurns = kWarpRows / kTurnRows;
  /// Runs that a lane holds at a time.
  static constexpr int kTogether = std::min(kTurns, 8);

  static FKQ_DEVICE int own_row(int turn) { return lane_number() / kRowLanes + turn * kTurnRows; }
  static FKQ_DEVICE int own_column(int pass) { return (lane_number() % kRowLanes + pass * kRowLanes) * kWidth; }

  [[nodiscard]] FKQ_DEVICE T* cell(int pass, int turn) const {
    return reinterpret_cast<T*>(patch_.memory + own_row(turn) * patch_pitch(sizeof(T))) + own_column(pass);
  }

  [[nodiscard]] FKQ_DEVICE Spot column_of(int pass) const {
    const int column = patch_.column + own_column(pass);
    return {outputs_.column_offset(column), outputs_.has_column(column)};
  }

  [[nodiscard]] FKQ_DEVICE Spot spot_of(const Spot& column, int turn) const {
    const int row = patch_.row + own_row(turn);
    return {outputs_.row_offset(row) + column.offset, column.exists && outputs_.has_row(row)};
  }

  const Outputs& outputs_;
  Patch patch_;
};

/// The longest run, of a chunk at most, that stays aligned at any multiple of those numbers of values.
inline int longest_run_bytes(const Operand& out, std::initializer_list<int> steps) {
  int bytes = std::min(out.alignment, kChunkBytes);
  for (const int step : steps) bytes = std::gcd(bytes, step % kChunkBytes * size_of(out.dtype));
  return bytes;
}

/// Calls `action` with the copier for runs of `outputs.run_bytes()`.
template <class T, int kBytes = kChunkBytes, class Outputs, class Action>
FKQ_DEVICE void with_copier(const Outputs& outputs, const Patch& patch, Action action) {
  if constexpr (kBytes > sizeof(T)) {
    if (outputs.run_bytes() < kBytes) return with_copier<T, kBytes / 2>(outputs, patch, action);
  }
  action(PatchCopier<T, kBytes, Outputs>(outputs, patch));
}

/// A batch is a lane's sums for some columns, in the order of `start_product`. Each batch pays once for the branches
/// that choose how it is finished, and a wider one needs more registers.
inline constexpr int kNarrowBatchColumns = 32;
constexpr int sums_in_batch(int columns) { return kWarpRows * columns / kWarpLanes; }

/// Within a batch, of a lane's sum `i`.
FKQ_DEVICE int row_of_sum(int i) { return lane_number() / 4 + i % 4 / 2 * kFragmentRows; }
FKQ_DEVICE int column_of_sum(int i) { return i / 4 * 8 + lane_number() % 4 * 2 + i % 2; }

/// The batch that starts `kStride * wanted` sums after `sums`, each with the affine that `affine_of` gives. The loop
/// over `wanted` need not be unrolled: without the marks, the compiler would index the sums in memory.
template <int kBatchSums, int kChoices, int kStride, class AffineOf>
FKQ_DEVICE Vector<float, kBatchSums> choose_batch(const float* sums, int wanted, AffineOf affine_of) {
  constexpr int kLast = kChoices - 1;
  if constexpr (kLast > 0) {
    if (wanted != kLast) return choose_batch<kBatchSums, kLast, kStride>(sums, wanted, affine_of);
  }
  Vector<float, kBatchSums> values;
  FKQ_UNROLL
  for (int i = 0; i < kBatchSums; ++i) values[i] = marked_affine<kLast>(sums[kLast * kStride + i], affine_of(i));
  return values;
}

/// The same with the factor and the shift of each row, or of each column. `affines` starts at the batch's first.
template <int kBatchSums, int kChoices, int kStride>
FKQ_DEVICE Vector<float, kBatchSums> scaled_batch(const float* sums, int wanted, const float2* affines,
                                                  bool follows_rows) {
  if (follows_rows) {
    const float2 of_rows[] = {affines[row_of_sum(0)], affines[row_of_sum(2)]};
    return choose_batch<kBatchSums, kChoices, kStride>(sums, wanted, [&](int i) { return of_rows[i / 2 % 2]; });
  }
  Vector<float4, kBatchSums / kFragmentSums> of_pairs;
  FKQ_UNROLL
  for (int i = 0; i < kBatchSums; i += kFragmentSums)
    of_pairs[i / kFragmentSums] = *reinterpret_cast<const float4*>(affines + column_of_sum(i));
  const auto of_columns = from_bits<Vector<float2, kBatchSums / 2>>(of_pairs);
  return choose_batch<kBatchSums, kChoices, kStride>(sums, wanted,
                                                     [&](int i) { return of_columns[i / kFragmentSums * 2 + i % 2]; });
}

/// The part of a patch that holds one batch.
template <class T, int kBatchColumns>
class BatchInPatch {
 public:
  static constexpr int kBatchSums = sums_in_batch(kBatchColumns);

  FKQ_DEVICE BatchInPatch(const Patch& patch, int batch) : start_(patch.memory + batch * kBatchColumns * sizeof(T)) {}

  [[nodiscard]] FKQ_DEVICE Vector<float, kBatchSums> read() const {
    Pairs pairs;
    FKQ_UNROLL
    for (int i = 0; i < kBatchSums; i += 2) pairs[i / 2] = load_packed<2>(cell(i));
    return unpack<float>(from_bits<Packed<T, kBatchSums>>(pairs));
  }

  FKQ_DEVICE void write(const Packed<T, kBatchSums>& values) const {
    const auto pairs = from_bits<Pairs>(values);
    FKQ_UNROLL
    for (int i = 0; i < kBatchSums; i += 2) store_packed(cell(i), pairs[i / 2]);
  }

 private:
  using Pairs = Vector<Packed<T, 2>, kBatchSums / 2>;

  [[nodiscard]] FKQ_DEVICE T* cell(int i) const {
    return reinterpret_cast<T*>(start_ + row_of_sum(i) * patch_pitch(sizeof(T))) + column_of_sum(i);
  }

  std::byte* start_;
};

}  // namespace fkq::cuda
