#include "kernels/cuda/common/common.cuh"
#include "kernels/cuda/fft/guard.h"

namespace fkq::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kCellsPerBlock = 16 * kThreads;
/// The transforms' error is at most about 2e-7 of `error_scale`. An output is kept if the sizes of its terms add up to
/// this share of that scale, so its error is within about 3e-6 of them, as that of a long fp32 sum is.
constexpr double kLeastShare = 1.0 / 16;

struct PeakSearch {
  Planes planes;
  int cells;
};

/// The grid is planes by stretches of cells. Magnitudes are ordered as their bits are, with NaNs above all.
__global__ void __launch_bounds__(kThreads) find_peaks(const __grid_constant__ PeakSearch p) {
  await_inputs();
  const float* const plane = p.planes.values + std::int64_t{blockIdx.x} * p.cells;
  const int first = static_cast<int>(blockIdx.y) * kCellsPerBlock + thread_number();
  unsigned peak = 0;
  FKQ_UNROLL
  for (int step = 0; step < kCellsPerBlock; step += kThreads) {
    if (first + step < p.cells) peak = max(peak, __float_as_uint(fabsf(plane[first + step])));
  }
  peak = __reduce_max_sync(~0U, peak);
  if (thread_number() % 32 == 0) atomicMax(p.planes.peaks + blockIdx.x, peak);
}

struct Mending {
  FftGuard guard;
  int cells;
  int outputs_per_plane;
  Divisor out_width;
  Divisor out_height;
};

/// The planes of x and of w behind one plane of outputs: the first of each.
struct Sources {
  FKQ_DEVICE Sources(const FftGuard& guard, std::int64_t out_plane) {
    const std::int64_t filter = out_plane % guard.filters;
    const std::int64_t group = out_plane / guard.filters * guard.groups + filter / (guard.filters / guard.groups);
    x = group * guard.channels_per_group;
    w = filter * guard.channels_per_group;
  }

  std::int64_t x;
  std::int64_t w;
};

/// The largest output, plus a bound on the root of any output's squared terms. A whole warp works it out together.
FKQ_DEVICE double error_scale(const FftGuard& guard, const Sources& sources, std::int64_t out_plane) {
  double squares = 0;
  for (int channel = thread_number() % 32; channel < guard.channels_per_group; channel += 32) {
    const double term = static_cast<double>(__uint_as_float(guard.x.peaks[sources.x + channel])) *
                        __uint_as_float(guard.w.peaks[sources.w + channel]);
    squares += term * term;
  }
  for (int distance = 16; distance > 0; distance /= 2) squares += __shfl_xor_sync(~0U, squares, distance);
  return __uint_as_float(guard.out.peaks[out_plane]) + sqrt(squares * guard.taps[0] * guard.taps[1] * guard.taps[2]);
}

/// Replaces `out` by the sum of its terms, unless their sizes reach `enough` on the way. `x` is the window's corner.
FKQ_DEVICE void sum_unless_large(const Mending& p, const float* x, const float* w, float enough, float& out) {
  constexpr int kTapsPerLook = 8;
  const FftGuard& guard = p.guard;
  const int rows = guard.taps[1];
  const int width = guard.taps[2];
  float total = 0;
  float size = 0;
  for (int channel = 0; channel < guard.channels_per_group; ++channel, x += p.cells, w += p.cells) {
    for (int layer = 0; layer < guard.taps[0]; ++layer) {
      for (int turn = 0; turn < rows; ++turn) {
        // From the middle row on, since most filters are largest there.
        const int row = turn + rows / 2 - (turn + rows / 2 < rows ? 0 : rows);
        const int start = (layer * guard.plane[1] + row) * guard.plane[2];
        // Each row has a sum of its own, which keeps the rounding of a long filter small.
        float sum = 0;
        for (int first = 0; first < width; first += kTapsPerLook) {
          FKQ_UNROLL
          for (int tap = 0; tap < kTapsPerLook; ++tap) {
            if (first + tap >= width) continue;
            const float cell = x[start + first + tap];
            const float weight = w[start + first + tap];
            sum += cell * weight;
            size += fabsf(cell) * fabsf(weight);
          }
          if (size > enough) return;
        }
        total += sum;
      }
    }
  }
  out = total;
}

/// The grid is planes by stretches of outputs.
__global__ void __launch_bounds__(kThreads) mend(const __grid_constant__ Mending p) {
  await_inputs();
  const FftGuard& guard = p.guard;
  const std::int64_t out_plane = blockIdx.x;
  const Sources sources(guard, out_plane);
  // It is infinite or a NaN if the planes hold one. Nothing exceeds it then.
  const auto enough = static_cast<float>(kLeastShare * error_scale(guard, sources, out_plane));
  const int first = static_cast<int>(blockIdx.y) * kCellsPerBlock;
  const int end = min(first + kCellsPerBlock, p.outputs_per_plane);
  for (int number = first + thread_number(); number < end; number += kThreads) {
    int layer = number;
    const int column = p.out_width.take(layer);
    const int row = p.out_height.take(layer);
    const int cell = (layer * guard.plane[1] + row) * guard.plane[2] + column;
    float& out = guard.out.values[out_plane * p.cells + cell];
    if (fabsf(out) > enough) continue;
    sum_unless_large(p, guard.x.values + sources.x * p.cells + cell, guard.w.values + sources.w * p.cells, enough, out);
  }
}

Grid grid_for(int planes, int cells) { return {dim3(planes, ceil_div(cells, kCellsPerBlock)), kThreads}; }

}  // namespace

void mend_inexact_outputs(CudaStream& stream, const FftGuard& guard) {
  const int cells = guard.plane[0] * guard.plane[1] * guard.plane[2];
  for (const Planes& planes : {guard.out, guard.x, guard.w}) {
    stream.launch(find_peaks, grid_for(planes.count, cells), {planes, cells});
  }
  const auto [depth, height, width] = guard.outputs;
  const Mending mending{guard, cells, depth * height * width, Divisor(width), Divisor(height)};
  stream.launch(mend, grid_for(guard.out.count, mending.outputs_per_plane), mending);
}

}  // namespace fkq::cuda
