// Depthwise convolution with the epilogue fused. There is too little arithmetic for matrix units, so each thread keeps
// a patch of outputs in registers and reads every input under it once.
#pragma once

#include "kernels/cuda/own/chunk.cuh"
#include "kernels/cuda/own/windows.cuh"

namespace fkq::cuda {

inline constexpr int kDepthwiseThreads = 128;
inline constexpr int kPatchWidth = 2;
/// Outputs per warp in the kernel for lines.
inline constexpr int kSegment = 32 * kChunk;

template <class T>
struct Depthwise {
  const T* x;
  const T* w;
  const T* addend;
  T* out;
  Bias<T> bias;
  Epilogue epilogue;
  Prefetch prefetch;
  Windows windows;
  int images;
  Divisor channels;
  /// Patches, or a line's segments, across and down one plane.
  Divisor across;
  Divisor down;
  /// Channels last: a block works on one slab of channels, with this many threads to a patch.
  Divisor slabs;
  Divisor lanes;
  int out_image_stride;
  int out_channel_stride;
  int out_y_stride;
  int out_x_stride;
  /// Channels first: a patch's row can be stored as one vector.
  bool stores_pairs;
};

/// A thread's outputs: `kRows` by `kPatchWidth` pixels of `kChannels` neighbouring channels.
template <class T, int kRows, int kChannels>
struct Patch {
  using Row = Vector<float, kPatchWidth * kChannels>;

  /// With channels last, neighbouring threads take neighbouring channels; otherwise neighbouring pixels.
  FKQ_DEVICE explicit Patch(const Depthwise<T>& p) {
    int number = static_cast<int>(blockIdx.x);
    int lane = 0;
    bool is_spare = false;
    if constexpr (kChannels > 1) {
      slab_start = p.slabs.take(number) * p.lanes.value * kChannels;
      int patch = static_cast<int>(threadIdx.x);
      lane = p.lanes.take(patch);
      const int patches = p.lanes.divide(kDepthwiseThreads);
      is_spare = patch >= patches;
      number = number * patches + patch;
    } else {
      number = number * kDepthwiseThreads + static_cast<int>(threadIdx.x);
    }
    x = p.across.take(number) * kPatchWidth;
    y = p.down.take(number) * kRows;
    channel = kChannels > 1 ? slab_start + lane * kChannels : p.channels.take(number);
    image = number;
    exists = image < p.images && !is_spare;
  }

  /// Each channel's taps are contiguous, so with channels last a warp's loads would scatter. The block stages them.
  FKQ_DEVICE const T* weights(const Depthwise<T>& p) const {
    const int taps = p.windows.terms;
    if constexpr (kChannels == 1) {
      return p.w + channel * taps;
    } else {
      T* const staged = reinterpret_cast<T*>(shared_memory());
      for (int pair = static_cast<int>(threadIdx.x); pair < p.lanes.value * taps; pair += kDepthwiseThreads) {
        store_vector(staged + pair * kChannels, load_vector<kChannels>(p.w + slab_start * taps + pair * kChannels));
      }
      __syncthreads();
      return staged + (channel - slab_start) * taps;
    }
  }

  /// The cell at `row` and `column` of the plane, or zeros outside it.
  FKQ_DEVICE Vector<float, kChannels> cell(const Depthwise<T>& p, int row, int column) const {
    const Windows& w = p.windows;
    Vector<T, kChannels> values{};
    if (static_cast<unsigned>(row) < static_cast<unsigned>(w.height) &&
        static_cast<unsigned>(column) < static_cast<unsigned>(w.width)) {
      const T* const plane = p.x + (image * w.image_stride + channel * w.channel_stride);
      values = load_vector<kChannels>(plane + (row * w.y_stride + (kChannels > 1 ? column * w.x_stride : column)));
    }
    return cast<float>(values);
  }

  FKQ_DEVICE void finish(const Depthwise<T>& p, const float (&bias)[kChannels]) {
    const int columns = p.windows.out_width.value - x;
    int offset = image * p.out_image_stride + channel * p.out_channel_stride + y * p.out_y_stride + x * p.out_x_stride;
    FKQ_UNROLL
    for (int row = 0; row < kRows; ++row, offset += p.out_y_stride) {
      if (y + row >= p.windows.out_height.value) break;
      Row& values = sums[row];
      FKQ_UNROLL
      for (int i = 0; i < kPatchWidth * kChannels; ++i) values[i] = p.epilogue.alpha * values[i] + bias[i % kChannels];
      if (p.addend != nullptr) {
        FKQ_UNROLL
        for (int i = 0; i < kPatchWidth * kChannels; ++i) {
          if (i / kChannels < columns)
            values[i] += cast<float>(p.addend[offset + i / kChannels * p.out_x_stride + i % kChannels]);
        }
      }
      p.epilogue.activate(values);
      const auto rounded = cast<T>(values);
      if (kChannels == 1 && p.stores_pairs) {
        store_vector(p.out + offset, rounded);
        continue;
      }
      FKQ_UNROLL
      for (int column = 0; column < kPatchWidth; ++column) {
        Vector<T, kChannels> pixel;
        FKQ_UNROLL
        for (int i = 0; i < kChannels; ++i) pixel[i] = rounded[column * kChannels + i];
        if (column < columns) store_vector(p.out + offset + column * p.out_x_stride, pixel);
      }
    }
  }

  Row sums[kRows] = {};
  int image = 0;
  int channel = 0;
  int slab_start = 0;
  int y = 0;
  int x = 0;
  bool exists = false;
};

/// A square filter of `kTaps` with `kStride` and no dilation, fully unrolled. `kTaps` = 0 takes any geometry.
template <class T, int kTaps, int kStride, int kRows, int kChannels>
__global__ void __launch_bounds__(kDepthwiseThreads) convolve_patches(const __grid_constant__ Depthwise<T> p) {
  p.prefetch.start();
  Patch<T, kRows, kChannels> patch(p);
  const Windows& w = p.windows;
  const int top = patch.y * w.step.y - w.padding.y;
  const int left = patch.x * w.step.x - w.padding.x;
  await_inputs();
  admit_next_kernel();
  const T* const weights = patch.weights(p);
  if (!patch.exists) return;
  float bias[kChannels];
  FKQ_UNROLL
  for (int i = 0; i < kChannels; ++i) bias[i] = p.bias[patch.channel + i];

  if constexpr (kTaps == 0) {
    for (int tap = 0; tap < w.terms; ++tap) {
      int row = tap;
      const int column = w.filter_width.take(row);
      FKQ_UNROLL
      for (int pixel = 0; pixel < kRows * kPatchWidth; ++pixel) {
        const auto cell = patch.cell(p, top + pixel / kPatchWidth * w.step.y + row * w.dilation.y,
                                     left + pixel % kPatchWidth * w.step.x + column * w.dilation.x);
        FKQ_UNROLL
        for (int i = 0; i < kChannels; ++i) {
          patch.sums[pixel / kPatchWidth][pixel % kPatchWidth * kChannels + i] +=
              cell[i] * cast<float>(weights[i * w.terms + tap]);
        }
      }
    }
  } else {
    constexpr int kColumns = (kPatchWidth - 1) * kStride + kTaps;
    float taps[kChannels * kTaps * kTaps];
    FKQ_UNROLL
    for (int tap = 0; tap < kChannels * kTaps * kTaps; ++tap) taps[tap] = cast<float>(weights[tap]);
    FKQ_UNROLL
    for (int row = 0; row < (kRows - 1) * kStride + kTaps; ++row) {
      Vector<float, kChannels> cells[kColumns];
      FKQ_UNROLL
      for (int column = 0; column < kColumns; ++column) cells[column] = patch.cell(p, top + row, left + column);
      FKQ_UNROLL
      for (int out_row = 0; out_row < kRows; ++out_row) {
        const int tap_row = row - out_row * kStride;
        if (tap_row < 0 || tap_row >= kTaps) continue;
        FKQ_UNROLL
        for (int tap = 0; tap < kTaps; ++tap) {
          FKQ_UNROLL
          for (int i = 0; i < kPatchWidth * kChannels; ++i) {
            patch.sums[out_row][i] += cells[i / kChannels * kStride + tap][i % kChannels] *
                                      taps[(i % kChannels * kTaps + tap_row) * kTaps + tap];
          }
        }
      }
    }
  }
  patch.finish(p, bias);
}

/// Where cell `index` of a segment lies in shared memory: threads a chunk apart then read different banks.
FKQ_PORTABLE int skewed(int index) { return index + index / 32 * 4; }

/// Floats of shared memory for one warp of `convolve_lines`.
FKQ_PORTABLE int line_floats(int taps) { return skewed(kSegment + round_up(taps, kChunk)) + round_up(taps, kChunk); }

/// 1D with channels first, stride 1 and any number of taps. A warp stages a segment, and each thread slides over a
/// chunk.
template <class T>
__global__ void __launch_bounds__(kDepthwiseThreads) convolve_lines(const __grid_constant__ Depthwise<T> p) {
  p.prefetch.start();
  const Windows& w = p.windows;
  const int lane = static_cast<int>(threadIdx.x % 32);
  const int taps = round_up(w.terms, kChunk);
  float* const weights = reinterpret_cast<float*>(shared_memory()) + threadIdx.x / 32 * line_floats(w.terms);
  float* const cells = weights + taps;
  int image = static_cast<int>(blockIdx.x * (kDepthwiseThreads / 32) + threadIdx.x / 32);
  const int start = p.across.take(image) * kSegment;
  const int channel = p.channels.take(image);
  await_inputs();
  admit_next_kernel();
  if (image >= p.images) return;

  const T* const line = p.x + image * w.image_stride + channel * w.channel_stride;
  const auto fetch = [&](int cell) {
    const int place = start + cell - w.padding.x;
    return static_cast<unsigned>(place) < static_cast<unsigned>(w.width) ? line[place] : T{};
  };
  const float bias = p.bias[channel];
  Chunk<T> fetched;
  FKQ_UNROLL
  for (int i = 0; i < kChunk; ++i) fetched[i] = fetch(lane + 32 * i);
  for (int tap = lane; tap < taps; tap += 32) {
    const T overhang = fetch(kSegment + tap);
    weights[tap] = tap < w.terms ? cast<float>(p.w[channel * w.terms + tap]) : 0;
    cells[skewed(kSegment + tap)] = cast<float>(overhang);
  }
  FKQ_UNROLL
  for (int i = 0; i < kChunk; ++i) cells[skewed(lane + 32 * i)] = cast<float>(fetched[i]);
  __syncwarp();

  Chunk<float> sums{};
  Chunk<float> near = load_vector<kChunk>(cells + skewed(lane * kChunk));
  for (int first = 0; first < taps; first += kChunk) {
    const Chunk<float> far = load_vector<kChunk>(cells + skewed(lane * kChunk + first + kChunk));
    const Chunk<float> some = load_vector<kChunk>(weights + first);
    FKQ_UNROLL
    for (int tap = 0; tap < kChunk; ++tap) {
      FKQ_UNROLL
      for (int i = 0; i < kChunk; ++i)
        sums[i] += some[tap] * (i + tap < kChunk ? near[(i + tap) % kChunk] : far[(i + tap) % kChunk]);
    }
    near = far;
  }

  const int place = start + lane * kChunk;
  const Span span{image * p.out_image_stride + channel * p.out_channel_stride + place, 1, 0, w.out_width.value - place};
  const Chunk<T> addend = p.addend != nullptr ? load_chunk<T>(p.addend, span) : Chunk<T>{};
  FKQ_UNROLL
  for (int i = 0; i < kChunk; ++i) sums[i] = p.epilogue.alpha * sums[i] + bias + cast<float>(addend[i]);
  p.epilogue.activate(sums);
  store_chunk(p.out, span, cast<T>(sums));
}

}  // namespace fkq::cuda
