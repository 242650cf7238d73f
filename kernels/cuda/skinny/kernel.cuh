// fp32 GEMMs with few rows, whose outputs are too few to fill a GPU. So the terms are shared out: a block takes a slice
// of them for one tile, and each of its warps a part of every stage. Shares are added in a fixed order.
#pragma once

#include "kernels/cuda/common/finishing.cuh"

namespace fkq::cuda::skinny {

inline constexpr int kWarps = 8;
inline constexpr int kThreads = kWarps * kWarpLanes;
inline constexpr int kStages = 3;
inline constexpr int kStageTerms = 64;
/// Values that are copied and read together.
inline constexpr int kRun = 4;

/// In shared memory, a run of padding puts neighbouring lines into different banks.
constexpr int pitch_of(int length) { return length + kRun; }

/// Each warp covers the whole tile.
struct TileShape {
  int rows;
  int columns;
  int own_rows;
  int own_columns;

  [[nodiscard]] constexpr int row_lanes() const { return rows / own_rows; }
  [[nodiscard]] constexpr int column_lanes() const { return columns / own_columns; }
  [[nodiscard]] constexpr int a_values() const { return rows * pitch_of(kStageTerms); }
  /// With room for either orientation of b.
  [[nodiscard]] constexpr int stage_values() const {
    return a_values() + std::max(columns * pitch_of(kStageTerms), kStageTerms * pitch_of(columns));
  }
};

inline constexpr std::array<TileShape, 4> kTileShapes = {
    {{8, 64, 4, 4}, {16, 64, 8, 4}, {32, 64, 8, 8}, {64, 32, 8, 8}}};

struct Strides {
  int row;
  int column;

  [[nodiscard]] FKQ_DEVICE int offset(int at_row, int at_column) const { return at_row * row + at_column * column; }
};

struct Parameters {
  const float* a;
  const float* b;
  /// With several slices, their sums wait here for `add_slices`: by slice, row and column.
  float* partial;
  Destination destination;
  Prefetch prefetch;
  Strides a_strides;
  Strides b_strides;
  Strides out_strides;
  Strides bias_strides;
  Strides scale_strides;
  int rows;
  Divisor columns;
  int terms;
  int slices;
  int slice_stages;
};

FKQ_DEVICE void finish(const Parameters& p, int row, int column, float sum) {
  const float2 affine =
      p.destination.affine<float>(p.scale_strides.offset(row, column), p.bias_strides.offset(row, column));
  Vector<float, 1> value = {sum * affine.x + affine.y};
  p.destination.write<float, 1, false>(value, [&](int) { return Spot{p.out_strides.offset(row, column), true}; });
}

/// Starts copying `kLines` lines of `kLength` values. Past the first `lines` and `length` it writes zeros.
template <int kLines, int kLength>
FKQ_DEVICE void start_copies(float* to, const float* from, int line_stride, int lines, int length) {
  constexpr int kLineRuns = kLength / kRun;
  constexpr int kLinesAtOnce = kThreads / kLineRuns;
  if (kLines < kLinesAtOnce && thread_number() >= kLines * kLineRuns) return;
  const int start = thread_number() % kLineRuns * kRun;
  const int bytes = std::min(std::max(length - start, 0), int{kRun}) * int{sizeof(float)};
  FKQ_UNROLL
  for (int first = 0; first < kLines; first += kLinesAtOnce) {
    const int line = first + thread_number() / kLineRuns;
    copy_start_async(shared_address(to + line * pitch_of(kLength) + start),
                     advanced(from, line < lines ? line * line_stride + start : 0), line < lines ? bytes : 0);
  }
}

/// One thread's sums. `kAlongK`: b's terms are neighbours, as a's always are.
template <TileShape kTile, bool kAlongK>
class Sums {
 public:
  /// Adds this warp's part of a stage.
  FKQ_DEVICE void add(const float* stage) {
    const float* const b = stage + kTile.a_values();
    FKQ_UNROLL
    for (int first = 0; first < kStageTerms; first += kWarps * kRun) {
      const int term = first + thread_number() / kWarpLanes * kRun;
      float of_b[kTile.own_columns][kRun];
      read_columns(of_b, b, term);
      FKQ_UNROLL
      for (int i = 0; i < kTile.own_rows; ++i) {
        const auto of_a = read_run(stage + row(i) * pitch_of(kStageTerms) + term);
        FKQ_UNROLL
        for (int k = 0; k < kRun; ++k) {
          FKQ_UNROLL
          for (int j = 0; j < kTile.own_columns; ++j) sums_[i][j] += of_a[k] * of_b[j][k];
        }
      }
    }
  }

  /// Into a tile that lies by rows.
  FKQ_DEVICE void store(float* tile) const {
    FKQ_UNROLL
    for (int i = 0; i < kTile.own_rows; ++i) {
      FKQ_UNROLL
      for (int j = 0; j < kTile.own_columns; ++j) tile[row(i) * pitch_of(kTile.columns) + column(j)] = sums_[i][j];
    }
  }

 private:
  static FKQ_DEVICE Vector<float, kRun> read_run(const float* from) { return unpack<float>(load_packed<kRun>(from)); }

  /// Each four lanes form a square. Shared memory then serves two lanes at once, for a and for b.
  static constexpr int kSquaresAcross = kTile.column_lanes() / 2;
  static FKQ_DEVICE int row_lane() { return lane_number() / 4 / kSquaresAcross * 2 + lane_number() / 2 % 2; }
  static FKQ_DEVICE int column_lane() { return lane_number() / 4 % kSquaresAcross * 2 + lane_number() % 2; }

  static FKQ_DEVICE int row(int i) { return i * kTile.row_lanes() + row_lane(); }

  /// A thread's columns are neighbours as far as one read gets them together.
  static FKQ_DEVICE int column(int j) {
    constexpr int kTogether = kAlongK ? 1 : kRun;
    return (j / kTogether * kTile.column_lanes() + column_lane()) * kTogether + j % kTogether;
  }

  /// One read gives a run of a column's terms if b lies along k, and otherwise a run of a term's columns.
  static FKQ_DEVICE void read_columns(float (&values)[kTile.own_columns][kRun], const float* b, int term) {
    FKQ_UNROLL
    for (int j = 0; j < kTile.own_columns; ++j) {
      const int first_column = j - j % kRun;
      const auto run = read_run(kAlongK ? b + column(j) * pitch_of(kStageTerms) + term
                                        : b + (term + j % kRun) * pitch_of(kTile.columns) + column(first_column));
      FKQ_UNROLL
      for (int i = 0; i < kRun; ++i) values[kAlongK ? j : first_column + i][kAlongK ? i : j % kRun] = run[i];
    }
  }

  float sums_[kTile.own_rows][kTile.own_columns] = {};
};

/// Adds up the warps' tiles, which lie one after another.
template <TileShape kTile>
FKQ_DEVICE void finish_tile(const Parameters& p, const float* tiles, int first_row, int first_column) {
  constexpr int kPitch = pitch_of(kTile.columns);
  const int own_column = thread_number() % kTile.columns;
  const int column = first_column + own_column;
  if (column >= p.columns.value) return;
  const int rows = std::min(p.rows - first_row, int{kTile.rows});
#pragma unroll 1
  for (int own_row = thread_number() / kTile.columns; own_row < rows; own_row += kThreads / kTile.columns) {
    float sum = 0;
    FKQ_UNROLL
    for (int warp = 0; warp < kWarps; ++warp) sum += tiles[(warp * kTile.rows + own_row) * kPitch + own_column];
    const int row = first_row + own_row;
    if (p.slices == 1) {
      finish(p, row, column, sum);
    } else {
      p.partial[(static_cast<int>(blockIdx.z) * p.rows + row) * p.columns.value + column] = sum;
    }
  }
}

/// The grid is tiles across, by tiles down, by slices.
template <std::size_t kTileNumber, bool kAlongK>
__global__ void __launch_bounds__(kThreads) multiply(const __grid_constant__ Parameters p) {
  constexpr TileShape kTile = kTileShapes[kTileNumber];
  constexpr int kTileValues = kTile.rows * pitch_of(kTile.columns);
  static_assert(kWarps * kTileValues <= kStages * kTile.stage_values());
  p.prefetch.start();
  auto* const stages = reinterpret_cast<float*>(shared_memory());
  const int first_column = static_cast<int>(blockIdx.x) * kTile.columns;
  const int first_row = static_cast<int>(blockIdx.y) * kTile.rows;
  const int first_term = static_cast<int>(blockIdx.z) * p.slice_stages * kStageTerms;
  const int stage_count = std::min(p.slice_stages, ceil_div(p.terms - first_term, kStageTerms));
  const auto start_stage = [&](int number) {
    const int term = first_term + number * kStageTerms;
    float* const stage = stages + number % kStages * kTile.stage_values();
    if (number < stage_count) {
      const float* const a = advanced(p.a, p.a_strides.offset(first_row, term));
      const float* const b = advanced(p.b, p.b_strides.offset(term, first_column));
      const int terms = p.terms - term;
      const int columns = p.columns.value - first_column;
      start_copies<kTile.rows, kStageTerms>(stage, a, p.a_strides.row, p.rows - first_row, terms);
      if constexpr (kAlongK) {
        start_copies<kTile.columns, kStageTerms>(stage + kTile.a_values(), b, p.b_strides.column, columns, terms);
      } else {
        start_copies<kStageTerms, kTile.columns>(stage + kTile.a_values(), b, p.b_strides.row, terms, columns);
      }
    }
    commit_copies();
  };
  await_inputs();
  admit_next_kernel();
  for (int number = 0; number < kStages - 1; ++number) start_stage(number);

  Sums<kTile, kAlongK> sums;
#pragma unroll 1
  for (int number = 0; number < stage_count; ++number) {
    await_copies<kStages - 2>(kStages - 2);
    __syncthreads();
    start_stage(number + kStages - 1);
    sums.add(stages + number % kStages * kTile.stage_values());
  }
  __syncthreads();
  sums.store(stages + thread_number() / kWarpLanes * kTileValues);
  __syncthreads();
  finish_tile<kTile>(p, stages, first_row, first_column);
}

__global__ void __launch_bounds__(kThreads) add_slices(const __grid_constant__ Parameters p) {
  const int outputs = p.rows * p.columns.value;
  const int output = static_cast<int>(blockIdx.x) * kThreads + thread_number();
  await_inputs();
  admit_next_kernel();
  if (output >= outputs) return;
  float sum = 0;
#pragma unroll 8
  for (int slice = 0; slice < p.slices; ++slice) sum += p.partial[slice * outputs + output];
  int row = output;
  const int column = p.columns.take(row);
  finish(p, row, column, sum);
}

}  // namespace fkq::cuda::skinny
