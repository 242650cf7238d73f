// Fills the stages with `cp.async`. A line that lies outside the problem repeats the last inside, and is never stored.
#pragma once

#include "kernels/cuda/experts/parameters.cuh"

namespace fkq::cuda::experts {

template <TileShape kTile>
FKQ_DEVICE unsigned stage_at(int stage) {
  return shared_address(shared_memory()) + stage * kTile.lines() * kRowBytes;
}

/// One for each line of a stage. They follow all the stages.
template <TileShape kTile>
FKQ_DEVICE float* scales_at(const Parameters& p, int stage) {
  return reinterpret_cast<float*>(shared_memory() + p.stages * kTile.lines() * kRowBytes) + stage * kTile.lines();
}

/// The product's column that a line of the tile's weights holds.
template <TileShape kTile>
FKQ_DEVICE int column_of(const Parameters& p, const GroupTile& tile, int line) {
  const int width = p.width_of(kTile);
  const int half = line >= width ? 1 : 0;
  return half * p.columns + min(tile.first_column + line - half * width, p.columns - 1);
}

template <TileShape kTile>
class FactorLoader {
 public:
  FKQ_DEVICE FactorLoader(const Parameters& p, const GroupTile& tile)
      : weights_(p.weights + tile.group * p.group_pitch + first_byte()),
        tokens_(p.tokens + std::int64_t{tile.first_row} * p.token_pitch + first_byte()),
        bytes_left_(p.depth_bytes - first_byte()) {
    FKQ_UNROLL
    for (int pass = 0; pass < kWeightPasses; ++pass)
      weight_offsets_[pass] = column_of<kTile>(p, tile, line(pass)) * p.weight_pitch;
    FKQ_UNROLL
    for (int pass = 0; pass < kTokenPasses; ++pass)
      token_offsets_[pass] = min(line(pass), tile.rows - 1) * p.token_pitch;
  }

  /// Starts to copy the next 128 bytes of each line, with zeros past the end of k.
  FKQ_DEVICE void start(int stage) {
    const int bytes = min(max(bytes_left_, 0), kChunkBytes);
    const unsigned to = stage_at<kTile>(stage) + swizzled(line(0), first_byte());
    FKQ_UNROLL
    for (int pass = 0; pass < kWeightPasses; ++pass)
      copy_start_async(to + pass * kPassLines * kRowBytes, weights_ + weight_offsets_[pass], bytes);
    FKQ_UNROLL
    for (int pass = 0; pass < kTokenPasses; ++pass) {
      if (line(pass) < kTile.rows)
        copy_start_async(to + (kTile.columns() + pass * kPassLines) * kRowBytes, tokens_ + token_offsets_[pass], bytes);
    }
    weights_ += kRowBytes;
    tokens_ += kRowBytes;
    bytes_left_ -= kRowBytes;
  }

 private:
  static constexpr int kLineThreads = kRowBytes / kChunkBytes;
  static constexpr int kPassLines = kTile.threads() / kLineThreads;
  static constexpr int kWeightPasses = kTile.columns() / kPassLines;
  static constexpr int kTokenPasses = ceil_div(kTile.rows, kPassLines);

  static FKQ_DEVICE int first_byte() { return thread_number() % kLineThreads * kChunkBytes; }
  static FKQ_DEVICE int line(int pass) { return thread_number() / kLineThreads % kPassLines + pass * kPassLines; }

  const std::byte* weights_;
  const std::byte* tokens_;
  int bytes_left_;
  unsigned weight_offsets_[kWeightPasses];
  unsigned token_offsets_[kTokenPasses];
};

/// Each thread has the scales of one line. They are 1 where the problem has none.
template <TileShape kTile>
class ScaleLoader {
 public:
  static_assert(kTile.lines() <= kTile.threads());

  FKQ_DEVICE ScaleLoader(const Parameters& p, const GroupTile& tile) : p_(p) {
    const int line = thread_number();
    if (line >= kTile.lines()) return;
    const bool is_weight = line < kTile.columns();
    const Strided& scales = is_weight ? p.weight_scales : p.token_scales;
    if (scales.data == nullptr) {
      for (int stage = 0; stage < p.stages; ++stage) scales_at<kTile>(p, stage)[line] = 1;
      return;
    }
    first_ = static_cast<const float*>(scales.data);
    if (is_weight) {
      first_ += scales.offset(tile.group, 0, p.block_columns.divide(column_of<kTile>(p, tile, line)));
      step_ = scales.row_stride;
    } else {
      first_ += scales.offset(0, tile.first_row + min(line - kTile.columns(), tile.rows - 1), 0);
      step_ = scales.column_stride;
    }
  }

  FKQ_DEVICE void start(int stage, int k_tile) const {
    if (first_ == nullptr) return;
    const float* const from = first_ + p_.stages_per_block.divide(k_tile) * step_;
    copy_async<sizeof(float)>(shared_address(scales_at<kTile>(p_, stage) + thread_number()), from, 0);
  }

 private:
  const Parameters& p_;
  const float* first_ = nullptr;
  std::int64_t step_ = 0;
};

/// For 16-bit factors.
struct NoScales {
  FKQ_DEVICE NoScales(const Parameters& /*p*/, const GroupTile& /*tile*/) {}
  FKQ_DEVICE void start(int /*stage*/, int /*k_tile*/) const {}
};

}  // namespace fkq::cuda::experts
