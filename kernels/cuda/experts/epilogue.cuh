// Finishes a tile. Its sums go through shared memory, from where each thread takes chunks along the output's rows.
#pragma once

#include "kernels/cuda/experts/multipliers.cuh"

namespace fkq::cuda::experts {

using Floats = Vector<float, kChunk>;

/// Out of line, since it holds code for every type. It gives `absent` where there are no values.
inline __device__ __noinline__ Floats load_floats(const Strided& values, std::int64_t offset, int count, float absent) {
  if (values.data == nullptr) return {{absent, absent, absent, absent, absent, absent, absent, absent}};
  return load_any_chunk<float>(values.dtype, values.data, {offset, values.column_stride, 0, count});
}

/// What one thread needs to finish its columns of one half of the product.
class ColumnFinisher {
 public:
  /// There are `count` columns from `column` on. Rows without a group have no scales and no bias.
  FKQ_DEVICE ColumnFinisher(const Parameters& p, const GroupTile& tile, int column, int count)
      : p_(p), column_(column), count_(count) {
    const int used = tile.group < p.groups.count ? count : 0;
    scales_ = load_floats(p.column_scales, p.column_scales.offset(tile.group, 0, column), used, 1);
    biases_ = load_floats(p.bias, p.bias.offset(tile.group, 0, column), used, 0);
  }

  /// All but the activation.
  [[nodiscard]] FKQ_DEVICE Floats finish(const float* sums, int row, float row_factor) const {
    Floats values = unpack<float>(load_packed<kChunk>(sums));
    FKQ_UNROLL
    for (int i = 0; i < kChunk; ++i) values[i] = row_factor * scales_[i] * values[i] + biases_[i];
    if (p_.addend.data == nullptr) return values;
    const Floats addends = load_floats(p_.addend, p_.addend.offset(0, row, column_), count_, 0);
    FKQ_UNROLL
    for (int i = 0; i < kChunk; ++i) values[i] += p_.epilogue.beta * addends[i];
    return values;
  }

 private:
  const Parameters& p_;
  int column_;
  int count_;
  Floats scales_;
  Floats biases_;
};

/// Every tile shape calls the same code. The sums' rows lie `pitch` apart, and give `width` columns of the output.
inline __device__ __noinline__ void finish_rows(const Parameters& p, const GroupTile tile, int pitch, int width) {
  const int row_threads = width / kChunk;
  const int first = thread_number() % row_threads * kChunk;
  const int column = tile.first_column + first;
  const int count = p.columns - column;
  if (count <= 0) return;
  const ColumnFinisher first_half(p, tile, column, count);
  const ColumnFinisher second_half(p, tile, p.columns + column, p.has_gate ? count : 0);
  const bool scales_rows = p.row_scales.data != nullptr && tile.group < p.groups.count;
#pragma unroll 1
  for (int line = thread_number() / row_threads; line < tile.rows; line += static_cast<int>(blockDim.x) / row_threads) {
    const int row = tile.first_row + line;
    const float* const sums = reinterpret_cast<const float*>(shared_memory()) + line * pitch + first;
    float factor = p.epilogue.alpha;
    if (scales_rows) factor *= load_floats(p.row_scales, p.row_scales.offset(0, row, 0), 1, 1)[0];
    Floats values = first_half.finish(sums, row, factor);
    p.epilogue.activate(values);
    if (p.has_gate) {
      const Floats gated = second_half.finish(sums + width, row, factor);
      FKQ_UNROLL
      for (int i = 0; i < kChunk; ++i) values[i] *= gated[i];
    }
    store_any_chunk(p.out_dtype, p.out, {row * p.out_pitch + column, 1, 0, count}, values);
  }
}

/// All threads call it, once no copy is under way.
template <TileShape kTile, int kSums>
FKQ_DEVICE void finish_tile(const Parameters& p, const GroupTile& tile, int warp, const float (&sums)[kSums]) {
  auto* const shared = reinterpret_cast<float*>(shared_memory());
  __syncthreads();
  FKQ_UNROLL
  for (int block = 0; block < kTile.blocks; ++block) {
    FKQ_UNROLL
    for (int sum = 0; sum < kTile.sums(); ++sum)
      shared[row_of_sum(sum) * kTile.sums_pitch() + line_of_sum<kTile>(warp, block, sum)] =
          sums[block * kTile.sums() + sum];
  }
  __syncthreads();
  finish_rows(p, tile, kTile.sums_pitch(), p.width_of(kTile));
}

}  // namespace fkq::cuda::experts
