#include "kernels/cuda/common/common.cuh"
#include "kernels/cuda/fft/guard.h"

namespace fkq::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kCellsPerBlock = 16 * kThreads;
/// The transforms' error is at most about 2e-7 of `error_scale`. An output is kept if the sizes of its terms add up to
/// this share of that scale, so its error is within about 3e-6 of them, as that of a long fp32 sum is.
constexpr double kLeastShare = 1.0 / 16;

using Run = Vector<float, kPlaneRun>;

FKQ_DEVICE Run load_run(const float* from) { return unpack<float>(load_packed<kPlaneRun>(from)); }

struct PeakSearch {
  Planes planes;
  int cells;
};

/// The grid is planes by stretches of cells. Magnitudes are ordered as their bits are, with NaNs above all.
__global__ void __launch_bounds__(kThreads) find_peaks(const __grid_constant__ PeakSearch p) {
  await_inputs();
  const float* const plane = p.planes.values + std::int64_t{blockIdx.x} * p.cells;
  const int first = static_cast<int>(blockIdx.y) * kCellsPerBlock + thread_number() * kPlaneRun;
  unsigned peak = 0;
  FKQ_UNROLL
  for (int step = 0; step < kCellsPerBlock; step += kThreads * kPlaneRun) {
    const Run run = load_run(plane + min(first + step, p.cells - kPlaneRun));
    FKQ_UNROLL
    for (int i = 0; i < kPlaneRun; ++i) peak = max(peak, __float_as_uint(fabsf(run[i])));
  }
  peak = __reduce_max_sync(~0U, peak);
  if (thread_number() % 32 == 0) atomicMax(p.planes.peaks + blockIdx.x, peak);
}

struct Mending {
  FftGuard guard;
  int cells;
  int runs_per_plane;
  Divisor runs_per_row;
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

/// Calls `visit` with the offset of each of the filter's rows, for as long as it returns true. Most filters are largest
/// in their middle row, so that comes first.
template <class Visit>
FKQ_DEVICE void for_each_filter_row(const Mending& p, Visit visit) {
  const FftGuard& guard = p.guard;
  const int rows = guard.taps[1];
  for (std::int64_t channel = 0; channel < guard.channels_per_group; ++channel) {
    for (int layer = 0; layer < guard.taps[0]; ++layer) {
      for (int turn = 0; turn < rows; ++turn) {
        const int row = turn + rows / 2 - (turn + rows / 2 < rows ? 0 : rows);
        if (!visit(channel * p.cells + (layer * guard.plane[1] + row) * guard.plane[2])) return;
      }
    }
  }
}

/// Of the outputs of a run that have a bit in `doubted`, those whose terms' sizes do not exceed `enough`. `x` is the
/// corner of the first one's window.
FKQ_DEVICE unsigned with_small_terms(const Mending& p, const float* x, const float* w, float enough, unsigned doubted) {
  constexpr int kTapsPerLook = 64;
  const int width = p.guard.taps[2];
  Run sizes{};
  for_each_filter_row(p, [&](std::int64_t row) {
    Run near = load_run(x + row);
    for (int look = 0; look < width && doubted != 0; look += kTapsPerLook) {
#pragma unroll 4
      for (int first = look; first < min(look + kTapsPerLook, width); first += kPlaneRun) {
        const Run far = load_run(x + row + first + kPlaneRun);
        const Run weights = load_run(w + row + first);
        FKQ_UNROLL
        for (int pair = 0; pair < kPlaneRun * kPlaneRun; ++pair) {
          const int tap = pair / kPlaneRun;
          const int output = pair % kPlaneRun;
          const float value = tap + output < kPlaneRun ? near[tap + output] : far[tap + output - kPlaneRun];
          if (first + tap < width) sizes[output] += fabsf(value) * fabsf(weights[tap]);
        }
        near = far;
      }
      FKQ_UNROLL
      for (int i = 0; i < kPlaneRun; ++i) doubted &= sizes[i] > enough ? ~(1U << i) : ~0U;
    }
    return doubted != 0;
  });
  return doubted;
}

FKQ_DEVICE float sum_terms(const Mending& p, const float* x, const float* w) {
  float total = 0;
  for_each_filter_row(p, [&](std::int64_t row) {
    // Each row has a sum of its own, which keeps the rounding of a long filter small.
    float sum = 0;
    for (int tap = 0; tap < p.guard.taps[2]; ++tap) sum += x[row + tap] * w[row + tap];
    total += sum;
    return true;
  });
  return total;
}

/// The grid is planes by stretches of outputs. A thread takes a run of them.
__global__ void __launch_bounds__(kThreads) mend(const __grid_constant__ Mending p) {
  await_inputs();
  const FftGuard& guard = p.guard;
  const std::int64_t out_plane = blockIdx.x;
  const Sources sources(guard, out_plane);
  // It is infinite or a NaN if the planes hold one. Nothing exceeds it then.
  const auto enough = static_cast<float>(kLeastShare * error_scale(guard, sources, out_plane));
  const float* const w = guard.w.values + sources.w * p.cells;
  const int first = static_cast<int>(blockIdx.y) * kCellsPerBlock / kPlaneRun;
  const int end = min(first + kCellsPerBlock / kPlaneRun, p.runs_per_plane);
  for (int number = first + thread_number(); number < end; number += kThreads) {
    int layer = number;
    const int column = p.runs_per_row.take(layer) * kPlaneRun;
    const int row = p.out_height.take(layer);
    const int cell = (layer * guard.plane[1] + row) * guard.plane[2] + column;
    const float* const x = guard.x.values + sources.x * p.cells + cell;
    float* const out = guard.out.values + out_plane * p.cells + cell;
    const Run values = load_run(out);
    unsigned doubted = 0;
    FKQ_UNROLL
    for (int i = 0; i < kPlaneRun; ++i) {
      if (column + i < guard.outputs[2] && !(fabsf(values[i]) > enough)) doubted |= 1U << i;
    }
    if (doubted != 0) doubted = with_small_terms(p, x, w, enough, doubted);
    for (int i = 0; doubted >> i != 0; ++i) {
      if ((doubted >> i & 1) != 0) out[i] = sum_terms(p, x + i, w);
    }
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
  const int runs_per_row = ceil_div(width, kPlaneRun);
  const Mending mending{guard, cells, depth * height * runs_per_row, Divisor(runs_per_row), Divisor(height)};
  stream.launch(mend, grid_for(guard.out.count, mending.runs_per_plane * kPlaneRun), mending);
}

}  // namespace fkq::cuda
