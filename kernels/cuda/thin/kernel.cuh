// fp32 convolutions with short sums or few filters, which are too thin to fill a library's tiles. The weights sit in
// shared memory, and each thread keeps the sums of a few pixels for a block of filters. Its terms come in batches, and
// one batch is loaded while the last is multiplied.
#pragma once

#include "kernels/cuda/common/windows.cuh"

namespace fkq::cuda::thin {

inline constexpr int kThreads = 128;
/// A term's weights are read in runs of this many.
inline constexpr int kWeightRun = 4;

struct Parameters {
  const float* x;
  const float* w;
  const float* addend;
  float* out;
  Bias bias;
  Scale scale;
  Epilogue epilogue;
  Prefetch prefetch;
  Windows windows;
  Divisor plane;
  Divisor filter_blocks;
  /// Of an image, from top to bottom. Each is as high as a `Stacked` column.
  Divisor bands;
  /// A block takes `kThreads` sets of pixels in each.
  int turns;
  int batches;
  int filters;
  int image_stride;
  int filter_stride;
  int pixel_stride;
};

FKQ_DEVICE const float* group_input(const Parameters& p, int offset) {
  return advanced(p.x, static_cast<int>(blockIdx.y) * p.windows.channels.value * p.windows.channel_stride + offset);
}

/// A thread's pixels, if they are a block's width apart. Each term of each takes a load.
class Scattered {
 public:
  static constexpr int kPixels = 4;
  static constexpr int kBatchTerms = 4;
  using Cells = Vector<float, kBatchTerms * kPixels>;

  /// Which of a filter's weights belongs to the term that is multiplied at `place`.
  static FKQ_DEVICE int term_number(const Windows& /*windows*/, int place) { return place; }
  static constexpr int cell(int term, int pixel) { return term * kPixels + pixel; }

  FKQ_DEVICE Scattered(const Parameters& p, int turn) : first_(turn * kThreads * kPixels + thread_number()) {
    FKQ_UNROLL
    for (int i = 0; i < kPixels; ++i) {
      const Windows::Corner corner = p.windows.corner(pixel(p, i));
      corners_[i] = group_input(p, corner.offset);
      missing_[i] = corner.missing;
    }
  }

  /// It may be past the last.
  [[nodiscard]] FKQ_DEVICE int pixel(const Parameters& /*p*/, int i) const { return first_ + i * kThreads; }

  [[nodiscard]] FKQ_DEVICE Cells load(const Parameters& /*p*/, const Windows::Term* batch) const {
    const auto terms = unpack<Windows::Term>(load_packed<kBatchTerms>(batch));
    Cells cells;
    FKQ_UNROLL
    for (int term = 0; term < kBatchTerms; ++term) {
      FKQ_UNROLL
      for (int i = 0; i < kPixels; ++i) {
        cells[cell(term, i)] =
            __uint_as_float(load_unless<4>(advanced(corners_[i], terms[term].offset), terms[term].needs & missing_[i]));
      }
    }
    return cells;
  }

 private:
  int first_;
  const float* corners_[kPixels];
  unsigned missing_[kPixels];
};

/// Likewise, if they form a column. A batch is a column of a filter that is three high, so its terms share their loads.
class Stacked {
 public:
  static constexpr int kPixels = 8;
  static constexpr int kBatchTerms = 3;
  static constexpr int kRows = kPixels + kBatchTerms - 1;
  using Cells = Vector<float, kRows>;

  /// The terms are multiplied down the rows, then along the columns, and then through the channels.
  static FKQ_DEVICE int term_number(const Windows& windows, int place) {
    if (place >= windows.terms) return place;
    const int row = place % kBatchTerms;
    int channel = place / kBatchTerms;
    const int width = windows.filter_width.value;
    const int tap = row * width + windows.filter_width.take(channel);
    return windows.channels_first ? channel * kBatchTerms * width + tap : tap * windows.channels.value + channel;
  }
  static constexpr int cell(int term, int pixel) { return term + pixel; }

  FKQ_DEVICE Stacked(const Parameters& p, int turn) {
    const Windows& windows = p.windows;
    int image = turn * kThreads + thread_number();
    const int x = windows.out_width.take(image);
    const int y = p.bands.take(image) * kPixels;
    // Threads past the last image stop just past it, so that their pixel's number cannot overflow.
    first_ = std::min(image, p.plane.divide(windows.pixels)) * p.plane.value + y * windows.out_width.value + x;
    count_ = first_ < windows.pixels ? windows.out_height.value - y : 0;
    const Windows::Corner corner = windows.corner(first_);
    corner_ = group_input(p, corner.offset);
    missing_columns_ = corner.missing & ~kRowBits;
    FKQ_UNROLL
    for (int row = 0; row < kRows; ++row) {
      const int place = y - windows.padding.y + row;
      if (count_ == 0 || place < 0 || place >= windows.height) missing_rows_ |= 1U << row;
    }
  }

  [[nodiscard]] FKQ_DEVICE int pixel(const Parameters& p, int i) const {
    return i < count_ ? first_ + i * p.windows.out_width.value : p.windows.pixels;
  }

  [[nodiscard]] FKQ_DEVICE Cells load(const Parameters& p, const Windows::Term* batch) const {
    const Windows::Term top = *batch;
    const float* const column = advanced(corner_, top.offset);
    const unsigned missing = (top.needs & missing_columns_) != 0 ? ~0U : missing_rows_;
    Cells cells;
    FKQ_UNROLL
    for (int row = 0; row < kRows; ++row)
      cells[row] = __uint_as_float(load_unless<4>(advanced(column, row * p.windows.y_stride), missing & 1U << row));
    return cells;
  }

 private:
  /// In the masks of `Windows`, those of the filter's rows.
  static constexpr unsigned kRowBits = (1U << kBatchTerms) - 1;

  int first_;
  /// From the first pixel to the image's last row.
  int count_;
  const float* corner_;
  unsigned missing_columns_;
  unsigned missing_rows_ = 0;
};

template <int kFilters, class Pixels>
using Sums = Vector<float, Pixels::kPixels>[kFilters];

/// The table has one more batch, whose terms are all missing.
template <int kFilters, class Pixels>
FKQ_DEVICE void sum_terms(const Parameters& p, const Pixels& pixels, const float* weights, const Windows::Term* table,
                          Sums<kFilters, Pixels>& sums) {
  constexpr int kPitch = round_up(kFilters, kWeightRun);
  auto next = pixels.load(p, table);
#pragma unroll 2
  for (int batch = 0; batch < p.batches; ++batch) {
    const auto cells = next;
    next = pixels.load(p, table + (batch + 1) * Pixels::kBatchTerms);
    // Without it, the compiler puts the loads off until the products are done.
    __syncwarp();
    FKQ_UNROLL
    for (int term = 0; term < Pixels::kBatchTerms; ++term) {
      const auto row = unpack<float>(load_packed<kPitch>(weights + (batch * Pixels::kBatchTerms + term) * kPitch));
      FKQ_UNROLL
      for (int sum = 0; sum < kFilters * Pixels::kPixels; ++sum) {
        const int filter = sum / Pixels::kPixels;
        const int pixel = sum % Pixels::kPixels;
        sums[filter][pixel] += row[filter] * cells[Pixels::cell(term, pixel)];
      }
    }
  }
}

/// `kIsPlain`: there is no addend, and the activation only clamps.
template <int kFilters, bool kIsPlain, class Pixels>
FKQ_DEVICE void finish(const Parameters& p, const Pixels& pixels, int first_filter, const float2* affine,
                       Sums<kFilters, Pixels>& sums) {
  constexpr int kPixels = Pixels::kPixels;
  int offsets[kPixels];
  FKQ_UNROLL
  for (int i = 0; i < kPixels; ++i) {
    int image = pixels.pixel(p, i);
    const int pixel = p.plane.take(image);
    offsets[i] = image * p.image_stride + pixel * p.pixel_stride +
                 (static_cast<int>(blockIdx.y) * p.filters + first_filter) * p.filter_stride;
  }
  FKQ_UNROLL
  for (int row = 0; row < kFilters; ++row) {
    if (first_filter + row >= p.filters) return;
    const auto exists = [&](int i) { return pixels.pixel(p, i) < p.windows.pixels; };
    FKQ_UNROLL
    for (int i = 0; i < kPixels; ++i) {
      sums[row][i] = sums[row][i] * affine[row].x + affine[row].y;
      if (kIsPlain) continue;
      sums[row][i] += __uint_as_float(
          load_unless<4>(advanced(p.addend, offsets[i] + row * p.filter_stride), p.addend == nullptr || !exists(i)));
    }
    if constexpr (kIsPlain) {
      p.epilogue.clamp(sums[row]);
    } else {
      p.epilogue.activate(sums[row]);
    }
    float* const plane = advanced(p.out, row * p.filter_stride);
    FKQ_UNROLL
    for (int i = 0; i < kPixels; ++i) {
      if (exists(i)) *advanced(plane, offsets[i]) = sums[row][i];
    }
  }
}

template <int kFilters, class Pixels>
__global__ void __launch_bounds__(kThreads) convolve(const __grid_constant__ Parameters p) {
  constexpr int kPitch = round_up(kFilters, kWeightRun);
  p.prefetch.start();
  const Windows& windows = p.windows;
  const int terms = p.batches * Pixels::kBatchTerms;
  auto* const affine = reinterpret_cast<float2*>(shared_memory());
  auto* const weights = reinterpret_cast<float*>(affine + kPitch);
  auto* const table = reinterpret_cast<Windows::Term*>(weights + terms * kPitch);
  int block = static_cast<int>(blockIdx.x);
  const int first_filter = p.filter_blocks.take(block) * kFilters;
  const int group_filter = static_cast<int>(blockIdx.y) * p.filters;
  for (int place = thread_number(); place < terms + Pixels::kBatchTerms; place += kThreads)
    table[place] = windows.term(Pixels::term_number(windows, place));
  await_inputs();
  admit_next_kernel();
  const int filter = group_filter + std::min(first_filter + thread_number() % kPitch, p.filters - 1);
  if (thread_number() < kPitch)
    affine[thread_number()] = {p.epilogue.alpha * p.scale.at<float>(filter), p.bias.at<float>(filter)};
  for (int cell = thread_number(); cell < terms * kPitch; cell += kThreads) {
    const int term = Pixels::term_number(windows, cell / kPitch);
    weights[cell] = term < windows.terms ? p.w[filter * windows.terms + term] : 0;
  }
  __syncthreads();

  const int blocks = p.filter_blocks.divide(static_cast<int>(gridDim.x));
#pragma unroll 1
  for (int turn = block; turn < p.turns; turn += blocks) {
    const Pixels pixels(p, turn);
    Sums<kFilters, Pixels> sums = {};
    sum_terms<kFilters>(p, pixels, weights, table, sums);
    if (p.addend == nullptr && p.epilogue.only_clamps()) {
      finish<kFilters, true>(p, pixels, first_filter, affine, sums);
    } else {
      finish<kFilters, false>(p, pixels, first_filter, affine, sums);
    }
  }
}

}  // namespace fkq::cuda::thin
