// Depthwise convolution with the epilogue fused. There is too little arithmetic for matrix units, so each thread keeps
// a patch of outputs in registers and reads every input under it once.
#pragma once

#include "kernels/cuda/common/chunk.cuh"
#include "kernels/cuda/common/windows.cuh"

namespace fkq::cuda {

inline constexpr int kDepthwiseThreads = 128;
inline constexpr int kPatchWidth = 2;
/// Outputs per warp in the kernel for lines.
inline constexpr int kSegment = 2 * 32 * kChunk;

/// The first of three spatial axes. The kernel takes its taps one after another, each as a convolution of one plane.
struct DepthAxis {
  Divisor out_size;
  int size;
  int taps;
  int step;
  int dilation;
  int padding;
  int stride;
  int out_stride;
};

template <class T>
struct Depthwise {
  const T* x;
  const T* w;
  const T* addend;
  T* out;
  Bias bias;
  Scale scale;
  Epilogue epilogue;
  Prefetch prefetch;
  Windows windows;
  DepthAxis depth;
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
  FKQ_DEVICE Patch(const Depthwise<T>& p, bool has_depth) {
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
    if (has_depth) z = p.depth.out_size.take(number);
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
#pragma unroll 4
      for (int pair = thread_number(); pair < p.lanes.value * taps; pair += kDepthwiseThreads) {
        store_packed(staged + pair * kChannels, load_packed<kChannels>(p.w + slab_start * taps + pair * kChannels));
      }
      __syncthreads();
      return staged + (channel - slab_start) * taps;
    }
  }

  /// Not 0 if `place` is outside the plane, or this thread has no patch.
  [[nodiscard]] FKQ_DEVICE unsigned is_outside(int place, int size) const {
    return static_cast<unsigned>(place) >= static_cast<unsigned>(exists ? size : 0) ? 1 : 0;
  }

  [[nodiscard]] FKQ_DEVICE const T* cell(const Depthwise<T>& p, int row, int column) const {
    const Windows& w = p.windows;
    return advanced(p.x, image * w.image_stride + channel * w.channel_stride + input_z * p.depth.stride +
                             row * w.y_stride + column * (kChannels > 1 ? w.x_stride : 1));
  }

  /// `kIsPlain`: there is no addend, and the activation only clamps.
  template <bool kIsPlain>
  FKQ_DEVICE void finish(const Depthwise<T>& p, const float (&bias)[kChannels]) {
    const int rows = p.windows.out_height.value - y;
    const int columns = p.windows.out_width.value - x;
    const int start = image * p.out_image_stride + channel * p.out_channel_stride + z * p.depth.out_stride +
                      y * p.out_y_stride + x * p.out_x_stride;
    T* out = advanced(p.out, start);
    // The scales are loaded only now, so that they take no registers from the sums.
    float factors[kChannels];
    FKQ_UNROLL
    for (int i = 0; i < kChannels; ++i) factors[i] = p.epilogue.alpha * p.scale.template at<T>(channel + i);
    FKQ_UNROLL
    for (int row = 0; row < kRows; ++row, out = advanced(out, p.out_y_stride)) {
      Row& values = sums[row];
      FKQ_UNROLL
      for (int i = 0; i < kPatchWidth * kChannels; ++i) {
        values[i] = factors[i % kChannels] * values[i] + bias[i % kChannels];
        if (kIsPlain) continue;
        const T* const addend =
            advanced(p.addend, start + row * p.out_y_stride + i / kChannels * p.out_x_stride + i % kChannels);
        values[i] += unpack<float>(
            load_packed_unless<1>(addend, p.addend == nullptr || row >= rows || i / kChannels >= columns))[0];
      }
      kIsPlain ? p.epilogue.clamp(values) : p.epilogue.activate(values);
      const auto rounded = pack<T>(values);
      const auto pixels = from_bits<Vector<Packed<T, kChannels>, kPatchWidth>>(rounded);
      const bool is_paired = kChannels == 1 && p.stores_pairs;
      if (is_paired && row < rows) store_packed(out, rounded);
      FKQ_UNROLL
      for (int column = 0; column < kPatchWidth; ++column) {
        T* const to = kChannels > 1 && column > 0 ? advanced(out, column * p.out_x_stride) : out + column;
        if (!is_paired && row < rows && column < columns) store_packed(to, pixels[column]);
      }
    }
  }

  Row sums[kRows] = {};
  int image = 0;
  int channel = 0;
  int slab_start = 0;
  int z = 0;
  /// The plane whose terms are being summed.
  int input_z = 0;
  int y = 0;
  int x = 0;
  bool exists = false;
};

/// One plane of any geometry, with no reuse of inputs.
template <class T, int kRows, int kChannels>
FKQ_DEVICE void sum_any(const Depthwise<T>& p, Patch<T, kRows, kChannels>& patch, const T* weights) {
  const Windows& w = p.windows;
  for (int tap = 0; patch.exists && tap < w.filter_height.value * w.filter_width.value; ++tap) {
    int tap_row = tap;
    const int tap_column = w.filter_width.take(tap_row);
    FKQ_UNROLL
    for (int pixel = 0; pixel < kRows * kPatchWidth; ++pixel) {
      const int row = (patch.y + pixel / kPatchWidth) * w.step.y - w.padding.y + tap_row * w.dilation_y.value;
      const int column = (patch.x + pixel % kPatchWidth) * w.step.x - w.padding.x + tap_column * w.dilation_x.value;
      const auto cell = unpack<float>(load_packed_unless<kChannels>(
          patch.cell(p, row, column), patch.is_outside(row, w.height) | patch.is_outside(column, w.width)));
      FKQ_UNROLL
      for (int i = 0; i < kChannels; ++i) {
        patch.sums[pixel / kPatchWidth][pixel % kPatchWidth * kChannels + i] +=
            cell[i] * cast<float>(weights[i * w.terms + tap]);
      }
    }
  }
}

/// One plane of a square filter with no dilation, fully unrolled. Loads run some rows ahead of the sums, and start
/// before `read_taps` is called.
template <int kTaps, int kStride, class T, int kRows, int kChannels, class Reader>
FKQ_DEVICE void sum_square(const Depthwise<T>& p, Patch<T, kRows, kChannels>& patch, Reader read_taps) {
  constexpr int kColumns = (kPatchWidth - 1) * kStride + kTaps;
  constexpr int kInputRows = (kRows - 1) * kStride + kTaps;
  constexpr int kAhead = std::min((kTaps == 3 ? 36 : 24) / kColumns, kInputRows);
  const Windows& w = p.windows;
  const int top = patch.y * kStride - w.padding.y;
  const int left = patch.x * kStride - w.padding.x;
  const T* line = patch.cell(p, top, left);
  Packed<T, kChannels> cells[kInputRows][kColumns];
  const auto fetch = [&](int row) {
    const T* from = line;
    FKQ_UNROLL
    for (int column = 0; column < kColumns; ++column, from = kChannels > 1 ? advanced(from, w.x_stride) : from + 1) {
      cells[row][column] = load_packed_unless<kChannels>(
          from, patch.is_outside(top + row, w.height) | patch.is_outside(left + column, w.width));
    }
    line = advanced(line, w.y_stride);
  };
  FKQ_UNROLL
  for (int row = 0; row < kAhead; ++row) fetch(row);

  Vector<float, kChannels> taps[kTaps * kTaps];
  read_taps(taps);
  FKQ_UNROLL
  for (int row = 0; row < kInputRows; ++row) {
    if (row + kAhead < kInputRows) fetch(row + kAhead);
    FKQ_UNROLL
    for (int column = 0; column < kColumns; ++column) {
      const auto cell = unpack<float>(cells[row][column]);
      FKQ_UNROLL
      for (int pixel = 0; pixel < kRows * kPatchWidth; ++pixel) {
        const int tap_row = row - pixel / kPatchWidth * kStride;
        const int tap_column = column - pixel % kPatchWidth * kStride;
        if (tap_row < 0 || tap_row >= kTaps || tap_column < 0 || tap_column >= kTaps) continue;
        FKQ_UNROLL
        for (int i = 0; i < kChannels; ++i) {
          patch.sums[pixel / kPatchWidth][pixel % kPatchWidth * kChannels + i] +=
              cell[i] * taps[tap_row * kTaps + tap_column][i];
        }
      }
    }
  }
}

template <int kTaps, int kStride, class T, int kRows, int kChannels>
FKQ_DEVICE void sum_plane(const Depthwise<T>& p, Patch<T, kRows, kChannels>& patch) {
  constexpr int kCount = kTaps * kTaps;
  if constexpr (kTaps == 0) {
    sum_any(p, patch, patch.weights(p));
  } else {
    sum_square<kTaps, kStride>(p, patch, [&](Vector<float, kChannels>(&taps)[kCount]) {
      const T* const weights = patch.weights(p);
      FKQ_UNROLL
      for (int piece = 0; piece < kCount; ++piece) {
        const auto some = unpack<float>(load_packed<kChannels>(weights + piece * kChannels));
        FKQ_UNROLL
        for (int i = piece * kChannels; i < (piece + 1) * kChannels; ++i)
          taps[i % kCount][i / kCount] = some[i % kChannels];
      }
    });
  }
}

template <int kTaps, int kStride, class T, int kRows, int kChannels>
FKQ_DEVICE void sum_volume(const Depthwise<T>& p, Patch<T, kRows, kChannels>& patch) {
  constexpr int kCount = kTaps * kTaps;
  const Windows& w = p.windows;
  const T* weights = patch.weights(p);
#pragma unroll 1
  for (int tap = 0; tap < p.depth.taps; ++tap, weights += w.filter_height.value * w.filter_width.value) {
    patch.input_z = patch.z * p.depth.step - p.depth.padding + tap * p.depth.dilation;
    if (patch.is_outside(patch.input_z, p.depth.size)) continue;
    if constexpr (kTaps == 0) {
      sum_any(p, patch, weights);
    } else {
      sum_square<kTaps, kStride>(p, patch, [&](Vector<float, kChannels>(&taps)[kCount]) {
        FKQ_UNROLL
        for (int i = 0; i < kCount * kChannels; ++i)
          taps[i % kCount][i / kCount] = cast<float>(weights[i / kCount * w.terms + i % kCount]);
      });
    }
  }
}

/// All of a kernel but `sum`, which adds the terms to this thread's patch.
template <int kRows, int kChannels, class T, class Sum>
FKQ_DEVICE void run_patch(const Depthwise<T>& p, bool has_depth, Sum sum) {
  p.prefetch.start();
  Patch<T, kRows, kChannels> patch(p, has_depth);
  await_inputs();
  admit_next_kernel();
  float bias[kChannels];
  FKQ_UNROLL
  for (int i = 0; i < kChannels; ++i) bias[i] = p.bias.template at<T>(patch.channel + i);
  sum(patch);
  if (!patch.exists) return;
  if (p.addend == nullptr && p.epilogue.only_clamps()) {
    patch.template finish<true>(p, bias);
  } else {
    patch.template finish<false>(p, bias);
  }
}

/// `kTaps` = 0 takes any geometry.
template <class T, int kTaps, int kStride, int kRows, int kChannels, bool kHasDepth = false>
__global__ void __launch_bounds__(kDepthwiseThreads) convolve_patches(const __grid_constant__ Depthwise<T> p) {
  run_patch<kRows, kChannels>(p, kHasDepth, [&](auto& patch) {
    if constexpr (kHasDepth) {
      sum_volume<kTaps, kStride>(p, patch);
    } else {
      sum_plane<kTaps, kStride>(p, patch);
    }
  });
}

/// Where cell `index` of a segment lies in shared memory: threads a chunk apart then read different banks.
FKQ_PORTABLE int skewed(int index) { return index + (index >> 5) * 4; }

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

  const int left = start + lane - w.padding.x;
  const T* const line = advanced(p.x, image * w.image_stride + channel * w.channel_stride + left);
  const auto fetch = [&](int cell) {
    return load_packed_unless<1>(line + cell, static_cast<unsigned>(left + cell) >= static_cast<unsigned>(w.width));
  };
  const float bias = p.bias.template at<T>(channel);
  const float scale = p.scale.template at<T>(channel);
  Packed<T, 1> fetched[kSegment / 32];
  FKQ_UNROLL
  for (int i = 0; i < kSegment / 32; ++i) fetched[i] = fetch(32 * i);
#pragma unroll 1
  for (int tap = lane; tap < taps; tap += 32) {
    const auto overhang = fetch(kSegment + tap - lane);
    weights[tap] = unpack<float>(load_packed_unless<1>(advanced(p.w, channel * w.terms + tap), tap >= w.terms))[0];
    cells[skewed(kSegment + tap)] = unpack<float>(overhang)[0];
  }
  FKQ_UNROLL
  for (int i = 0; i < kSegment / 32; ++i) cells[lane + skewed(32 * i)] = unpack<float>(fetched[i])[0];
  __syncwarp();

  const auto chunk_at = [&](int cell) { return unpack<float>(load_packed<kChunk>(cells + skewed(cell))); };
#pragma unroll 1
  for (int own = lane * kChunk; own < kSegment && start + own < w.out_width.value; own += 32 * kChunk) {
    Vector<float, kChunk> sums{};
    auto near = chunk_at(own);
    // The taps past the last are left out, since a weight of zero would still pass a NaN on.
    const auto add_taps = [&](int first, int count) {
      const auto far = chunk_at(own + first + kChunk);
      const auto some = unpack<float>(load_packed<kChunk>(weights + first));
      FKQ_UNROLL
      for (int tap = 0; tap < kChunk; ++tap) {
        if (tap >= count) break;
        FKQ_UNROLL
        for (int i = 0; i < kChunk; ++i) sums[i] += some[tap] * (tap + i < kChunk ? near : far)[(tap + i) % kChunk];
      }
      near = far;
    };
    const int last = taps - kChunk;
#pragma unroll 2
    for (int first = 0; first < last; first += kChunk) add_taps(first, kChunk);
    add_taps(last, w.terms - last);
    const Span span{image * p.out_image_stride + channel * p.out_channel_stride + start + own, 1, 0,
                    w.out_width.value - start - own};
    FKQ_UNROLL
    for (int i = 0; i < kChunk; ++i) sums[i] = p.epilogue.alpha * scale * sums[i] + bias;
    if (p.addend != nullptr) {
      const auto addend = unpack<float>(load_chunk<T>(p.addend, span));
      FKQ_UNROLL
      for (int i = 0; i < kChunk; ++i) sums[i] += addend[i];
    }
    p.epilogue.activate(sums);
    store_chunk(p.out, span, pack<T>(sums));
  }
}

}  // namespace fkq::cuda
