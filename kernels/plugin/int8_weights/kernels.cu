// With few rows, a product takes as long as its weights take to arrive. So each block keeps a ring of stages in flight
// to shared memory, where the weights are still bytes, and widens them only in the registers that feed the `mma`.
#include <utility>

#include "instructions.cuh"
#include "kernels.h"
#include "operands.cuh"

namespace int8_weights {
namespace {

DEVICE unsigned word(const uint4& chunk, int index) {
  return index == 0 ? chunk.x : index == 1 ? chunk.y : index == 2 ? chunk.z : chunk.w;
}

/// One thread's part in a tile of the output.
template <int kDType, Tiling kTiling>
class Tile {
 public:
  DEVICE explicit Tile(const Product& product) : product_(product) {}

  DEVICE void compute() {
    const std::int64_t weights_pitch = product_.weights_pitch_bytes;
    const std::int64_t activations_pitch = product_.activations_pitch_bytes;
    const std::byte* const first_weight = product_.weights + first_column_ * weights_pitch + first_term_;
    const std::byte* const first_activation = product_.activations + first_row_ * activations_pitch + 2 * first_term_;
    prefetch_columns(first_weight);
    Weights weights(first_weight, weights_pitch, columns_, terms_);
    Activations activations(first_activation, activations_pitch, rows_, terms_);
    const auto fetch = [&](int step, unsigned stage) {
      if (step < steps_) {
        weights.copy_next(stage);
        activations.copy_next(stage + kWeightBytes);
      }
      if (step == steps_ - 1) admit_next_kernel();
      commit_copies();
    };

    const unsigned stage_bytes = kWeightBytes + rows_ * Activations::kLineBytes;
    const unsigned first_stage = shared_memory_address();
    const unsigned last_stage = first_stage + (product_.stages - 1) * stage_bytes;
    await_inputs();
    // Ahead of the copies, behind all of which they would queue.
    const int column = first_column_ + min(thread_ % kTiling.columns, columns_ - 1);
    const Element scale(product_.column_scales, column);
    const Element bias(product_.bias, column);
    for (int step = 0; step < product_.stages - 1; ++step) fetch(step, first_stage + step * stage_bytes);

    unsigned ready = first_stage;
    unsigned spent = last_stage;
    for (int step = 0; step < steps_; ++step) {
      await_copies<kMostStages - 2>(product_.stages - 2);
      __syncthreads();
      fetch(step + product_.stages - 1, spent);
      multiply(ready);
      spent = ready;
      ready = ready == last_stage ? first_stage : ready + stage_bytes;
    }
    __syncthreads();
    share_sums();
    finish(product_.alpha * scale.value(1), bias.value(0));
  }

 private:
  static constexpr int kThreads = kTiling.threads();
  static constexpr int kSlices = kTiling.slices();
  static constexpr int kSumsPitch = kTiling.sums_pitch();
  static constexpr int kRowFragments = kTiling.rows / kFragmentRows;
  static constexpr int kColumnFragments = kTiling.warp_columns / kFragmentColumns;

  /// A stage holds the weights, and then the activations.
  using Weights = Feed<1, kTiling.columns, kTiling.depth, kThreads>;
  using Activations = Feed<2, kTiling.rows, kTiling.depth, kThreads>;
  static constexpr int kWeightBytes = kTiling.columns * Weights::kLineBytes;

  /// A warp's lanes prefetch one after another, so every warp takes a few columns.
  DEVICE void prefetch_columns(const std::byte* first) const {
    const int column = thread_ % 32 * (kThreads / 32) + thread_ / 32;
    const int bytes = min(product_.early_bytes, terms_);
    if (bytes > 0 && column < columns_) prefetch(first + column * product_.weights_pitch_bytes, bytes);
  }

  /// A lane takes 16 consecutive terms, four to each `mma`. That is not the order which the instruction has in mind,
  /// but it is the same for both operands.
  DEVICE void multiply(unsigned stage) {
    const int chunk = slice_ * 4 + member_;
    uint4 bytes[kColumnFragments][2];
    uint4 values[kRowFragments][2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
#pragma unroll
      for (int j = 0; j < kColumnFragments; ++j) {
        const int further = (j * kFragmentColumns + half * 8) * Weights::kLineBytes;
        bytes[j][half] = load_shared(stage + Weights::place(warp_column_ + group_, chunk) + further);
      }
#pragma unroll
      for (int i = 0; i < kRowFragments; ++i) {
        const int line = min(i * kFragmentRows + group_, rows_ - 1);
        values[i][half] = load_shared(stage + kWeightBytes + Activations::place(line, 2 * chunk + half));
      }
    }
#pragma unroll
    for (int quarter = 0; quarter < 4; ++quarter) {
#pragma unroll
      for (int j = 0; j < kColumnFragments; ++j) {
        const unsigned upper = word(bytes[j][0], quarter);
        const unsigned lower = word(bytes[j][1], quarter);
        const uint4 wide = {widen<kDType>(upper, 0), widen<kDType>(lower, 0), widen<kDType>(upper, 1),
                            widen<kDType>(lower, 1)};
#pragma unroll
        for (int i = 0; i < kRowFragments; ++i) {
          const uint4& eight = values[i][quarter / 2];
          multiply_add<kDType>(sums_[j][i], wide, {word(eight, quarter % 2 * 2), word(eight, quarter % 2 * 2 + 1)});
        }
      }
    }
  }

  DEVICE float* shared_sums(int slice, int row, int column) const {
    return reinterpret_cast<float*>(shared_memory()) + (slice * kTiling.rows + row) * kSumsPitch + column;
  }

  DEVICE void share_sums() const {
#pragma unroll
    for (int j = 0; j < kColumnFragments; ++j) {
#pragma unroll
      for (int i = 0; i < kRowFragments; ++i) {
#pragma unroll
        for (int corner = 0; corner < 4; ++corner) {
          *shared_sums(slice_, i * kFragmentRows + 2 * member_ + corner % 2,
                       warp_column_ + j * kFragmentColumns + group_ + corner / 2 * 8) = sums_[j][i][corner];
        }
      }
    }
  }

  static DEVICE float add_slices(const float* first) {
    float sum = 0;
#pragma unroll
    for (int slice = 0; slice < kSlices; ++slice) sum += first[slice * kTiling.rows * kSumsPitch];
    return sum;
  }

  static DEVICE float add_blocks(const float* first, int blocks) {
    float sum = 0;
#pragma unroll 2
    for (int block = 0; block < blocks; ++block) sum += add_slices(in_block(first, block));
    return sum;
  }

  /// The cluster's blocks take rows in turn. Partial sums meet in a fixed order, so every run gives the same bits.
  DEVICE void finish(float scale, float bias) const {
    constexpr int kRowsAtOnce = kThreads / kTiling.columns;
    const int blocks = static_cast<int>(gridDim.z);
    const int column = thread_ % kTiling.columns;
    if (blocks > 1) {
      meet_cluster();
    } else {
      __syncthreads();
    }
    if (column < columns_ && thread_ < kRowsAtOnce * kTiling.columns) {
      for (int row = thread_ / kTiling.columns * blocks + rank_; row < rows_; row += kRowsAtOnce * blocks) {
        const float* const first = shared_sums(0, row, column);
        const float sum = blocks > 1 ? add_blocks(first, blocks) : add_slices(first);
        const float row_scale = Element(product_.row_scales, first_row_ + row).value(1);
        write(product_, first_row_ + row, first_column_ + column, sum * (scale * row_scale) + bias);
      }
    }
    // Shared memory ends with its block.
    if (blocks > 1) leave_with_cluster();
  }

  const Product& product_;

  /// In the cluster.
  const int rank_ = static_cast<int>(blockIdx.z);
  const int first_row_ = static_cast<int>(blockIdx.y) * kTiling.rows;
  const int first_column_ = static_cast<int>(blockIdx.x) * kTiling.columns;
  const int first_term_ = rank_ * product_.share;
  const int rows_ = min(product_.m - first_row_, int{kTiling.rows});
  const int columns_ = min(product_.n - first_column_, int{kTiling.columns});
  const int terms_ = min(product_.k - first_term_, product_.share);
  const int steps_ = ceil_div(terms_, kTiling.depth);

  const int thread_ = thread_number();
  const int slice_ = thread_ / 32 % kSlices;
  const int warp_column_ = thread_ / 32 / kSlices * kTiling.warp_columns;
  /// An `mma` spreads its operands over eight groups of four lanes.
  const int group_ = thread_ % 32 / 4;
  const int member_ = thread_ % 4;

  float sums_[kColumnFragments][kRowFragments][4] = {};
};

template <int kDType, std::size_t kIndex>
__global__ void __launch_bounds__(kTilings[kIndex].threads(), kTilings[kIndex].least_blocks())
    multiply_by_bytes(const __grid_constant__ Product product) {
  Tile<kDType, kTilings[kIndex]>(product).compute();
}

template <int kDType, std::size_t... kIndices>
const void* kernel_among(std::size_t tiling, std::index_sequence<kIndices...>) {
  return std::array{reinterpret_cast<const void*>(multiply_by_bytes<kDType, kIndices>)...}[tiling];
}

}  // namespace

bool has_clusters_and_overlap(int compute_capability) {
  if (compute_capability < kHopper) return false;
  // Code that the driver compiles from an older generation's PTX lacks the waits that such a launch relies on.
  return std::ranges::any_of(std::array{__CUDA_ARCH_LIST__}, [&](int built) {
    return built / 100 == compute_capability / 10 && built / 10 <= compute_capability;
  });
}

const void* kernel_for(int dtype, std::size_t tiling) {
  constexpr auto kAll = std::make_index_sequence<kTilings.size()>();
  return dtype == FKQ_FP16 ? kernel_among<FKQ_FP16>(tiling, kAll) : kernel_among<FKQ_BF16>(tiling, kAll);
}

}  // namespace int8_weights
