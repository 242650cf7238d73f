// How the mma kernel's sums become outputs. They pass through shared memory, so that stores follow the output's
// layout, and so that the blocks of a cluster can add up their shares of the terms there.
#pragma once

#include "kernels/cuda/own/mma_feeds.cuh"

namespace fkq::cuda {

struct TilePlace {
  int batch;
  int filter;
  int pixel;
};

template <class T>
FKQ_DEVICE float bias_at(const MmaParameters& p, int batch, int filter, int pixel) {
  if (p.bias == nullptr || filter >= p.filter_count || pixel >= p.windows.pixels) return 0;
  const int index = batch * p.bias_batch_stride + (p.bias_follows_pixels ? pixel : filter);
  return p.bias_is_fp32 ? static_cast<const float*>(p.bias)[index] : cast<float>(static_cast<const T*>(p.bias)[index]);
}

FKQ_DEVICE int out_offset(const MmaParameters& p, int batch, int filter, int pixel) {
  if (!p.out_runs_along_pixels) return batch * p.out_batch_stride + pixel * p.out_pitch + filter;
  const int in_plane = p.plane.take(pixel);
  return batch * p.out_batch_stride + pixel * p.out_image_stride + filter * p.out_pitch + in_plane;
}

/// A tile of sums in shared memory, as lines that run the way the output does.
struct SumTile {
  float* sums;
  const float* bias;
  /// The logarithm of a line's length.
  int length_shift;
  int pitch;
  int lines;
};

/// Each thread keeps one place along the lines, `kWidth` outputs wide, and visits several lines. The blocks of a
/// cluster take turns at lines, and add their sums in the order of their ranks, so the result never varies.
template <class T, int kWidth, int kThreads>
FKQ_DEVICE void finish_tile(const MmaParameters& p, const TilePlace& place, const SumTile& tile) {
  constexpr int kLinesAtOnce = 4;
  const bool along_pixels = p.out_runs_along_pixels;
  const int along = thread_number() * kWidth & ((1 << tile.length_shift) - 1);
  const int filter = place.filter + (along_pixels ? 0 : along);
  const int pixel = place.pixel + (along_pixels ? along : 0);
  if (filter >= p.filter_count || pixel >= p.windows.pixels) return;
  const int lines = std::min(tile.lines, along_pixels ? p.filter_count - filter : p.windows.pixels - pixel);
  const int line_step = (kThreads * kWidth >> tile.length_shift) * p.splits;
  const int start = out_offset(p, place.batch, filter, pixel);
  const bool bias_follows_lines = p.bias_follows_pixels != along_pixels;
  Vector<float, kWidth> bias{};
  if (!bias_follows_lines) bias = load_vector<kWidth>(tile.bias + along);

  for (int first = (thread_number() * kWidth >> tile.length_shift) * p.splits + static_cast<int>(blockIdx.z);
       first < lines; first += kLinesAtOnce * line_step) {
    Vector<T, kWidth> addends[kLinesAtOnce] = {};
    FKQ_UNROLL
    for (int turn = 0; turn < kLinesAtOnce; ++turn) {
      const int line = first + turn * line_step;
      if (p.addend != nullptr && line < lines)
        addends[turn] = load_vector<kWidth>(static_cast<const T*>(p.addend) + (start + line * p.out_pitch));
    }
    FKQ_UNROLL
    for (int turn = 0; turn < kLinesAtOnce; ++turn) {
      const int line = first + turn * line_step;
      if (line >= lines) break;
      float* const mine = tile.sums + line * tile.pitch + along;
      Vector<float, kWidth> values{};
      if (p.splits == 1) {
        values = load_vector<kWidth>(mine);
      } else {
#pragma unroll 4
        for (int rank = 0; rank < p.splits; ++rank) {
          const auto share = load_vector<kWidth>(in_block(mine, rank));
          FKQ_UNROLL
          for (int i = 0; i < kWidth; ++i) values[i] += share[i];
        }
      }
      const float line_bias = bias_follows_lines ? tile.bias[line] : 0;
      FKQ_UNROLL
      for (int i = 0; i < kWidth; ++i)
        values[i] = p.epilogue.alpha * values[i] + (bias_follows_lines ? line_bias : bias[i]);
      if (p.addend != nullptr) {
        FKQ_UNROLL
        for (int i = 0; i < kWidth; ++i) values[i] += p.epilogue.beta * cast<float>(addends[turn][i]);
      }
      p.epilogue.activate(values);
      store_vector(static_cast<T*>(p.out) + (start + line * p.out_pitch), cast<T>(values));
    }
  }
}

FKQ_DEVICE float* partial_at(const MmaParameters& p, int split, int batch, int filter, int pixel) {
  return p.partials + ((split * p.batches + batch) * p.filter_count + filter) * p.windows.pixels + pixel;
}

/// For more splits than a cluster has blocks. A warp adds up each output's partial sums.
template <class T>
__global__ void __launch_bounds__(kFinishThreads) finish_partials(const __grid_constant__ MmaParameters p) {
  await_inputs();
  admit_next_kernel();
  const int number = static_cast<int>(blockIdx.x * (kFinishThreads / 32) + threadIdx.x / 32);
  const int batch = static_cast<int>(blockIdx.y);
  const int filter = number / p.windows.pixels;
  const int pixel = number % p.windows.pixels;
  if (filter >= p.filter_count) return;
  float sum = 0;
#pragma unroll 4
  for (int split = thread_number() % 32; split < p.splits; split += 32)
    sum += *partial_at(p, split, batch, filter, pixel);
  for (int distance = 16; distance > 0; distance /= 2) sum += __shfl_xor_sync(~0U, sum, distance);
  if (thread_number() % 32 != 0) return;
  const int offset = out_offset(p, batch, filter, pixel);
  Vector<float, 1> value = {p.epilogue.alpha * sum + bias_at<T>(p, batch, filter, pixel)};
  if (p.addend != nullptr) value[0] += p.epilogue.beta * cast<float>(static_cast<const T*>(p.addend)[offset]);
  p.epilogue.activate(value);
  static_cast<T*>(p.out)[offset] = cast<T>(value[0]);
}

}  // namespace fkq::cuda
