// Addressing a 1D or 2D convolution's input as a matrix of pixels by terms, without unfolding it.
#pragma once

#include "kernels/cuda/common/common.cuh"

namespace fkq::cuda {

/// A kernel may step past the last pixel by as many again.
inline constexpr std::int64_t kMostPixels = kMostIndexed / 2;

/// Whether the weights have no gaps in either layout, and every index fits 32 bits, those of the padding too.
inline bool is_indexable_conv(const Problem& problem) {
  if (problem.op != Op::conv || !merged(problem.out, 2, kSpatialRank)) return false;
  if (!is_dense(problem.b()) && !is_dense(problem.b(), layout_axes(Layout::channels_last, kConvRank))) return false;
  std::int64_t overhang = 0;
  for (int axis = 0; axis < kSpatialRank; ++axis)
    overhang += (problem.padding[axis] + problem.padding_after(axis)) * problem.a().stride(2 + axis);
  return problem.largest_span() + overhang <= kMostIndexed &&
         product(problem.out.shape) <= kMostPixels * problem.out.size(1);
}

inline bool has_depth_axis(const Problem& conv) {
  return conv.a().size(2) > 1 || conv.b().size(2) > 1 || conv.out.size(2) > 1 || conv.padding[0] != 0;
}

inline bool is_planar_conv(const Problem& problem) { return is_indexable_conv(problem) && !has_depth_axis(problem); }

/// How many of the zeros after one row, or one image, can be those before the next, if the filter reaches so far.
inline int shared_zeros(const Problem& conv, int axis, int reach) {
  if (conv.stride[axis] > 1) return 0;
  return static_cast<int>(std::clamp<std::int64_t>(std::min(conv.padding[axis], conv.padding_after(axis)), 0, reach));
}

/// A term lies inside the image unless `needs & missing`. Those have a bit for each row of the filter, then one for
/// each column, and `kNever`.
struct Windows {
  /// The top left cell of a pixel's window, which may lie in the padding.
  struct Corner {
    int offset;
    unsigned missing;
  };

  /// One term of every sum, relative to a corner.
  struct Term {
    int offset;
    unsigned needs;
  };

  static constexpr unsigned kNever = 1U << 31;

  Windows() = default;

  /// Terms are numbered as w holds them.
  explicit Windows(const Problem& conv)
      : pixels(static_cast<int>(product(conv.out.shape) / conv.out.size(1))),
        terms(static_cast<int>(conv.depth())),
        out_width(conv.out.size(4)),
        out_height(conv.out.size(3)),
        channels(conv.b().size(1)),
        filter_width(conv.b().size(4)),
        filter_height(conv.b().size(3)),
        channels_first(!conv.b().runs_along(1)),
        height(static_cast<int>(conv.a().size(3))),
        width(static_cast<int>(conv.a().size(4))),
        image_stride(static_cast<int>(conv.a().stride(0))),
        channel_stride(static_cast<int>(conv.a().stride(1))),
        y_stride(static_cast<int>(conv.a().stride(3))),
        x_stride(static_cast<int>(conv.a().stride(4))),
        step(planar(conv.stride)),
        dilation_x(conv.dilation[2]),
        dilation_y(conv.dilation[1]),
        padding(planar(conv.padding)),
        is_padded(conv.padding != Spatial{} || conv.padding_after(1) > 0 || conv.padding_after(2) > 0) {}

  /// Whether a mask has a bit for each of the filter's rows and columns that can lie outside the image.
  [[nodiscard]] bool fits_mask() const { return !is_padded || filter_height.value + filter_width.value < 32; }

  /// A pixel past the last repeats the last.
  [[nodiscard]] FKQ_DEVICE Corner corner(int pixel) const {
    pixel = std::min(pixel, pixels - 1);
    const int x = out_width.take(pixel) * step.x - padding.x;
    const int y = out_height.take(pixel) * step.y - padding.y;
    const int offset = pixel * image_stride + y * y_stride + x * x_stride;
    if (!is_padded) return {offset, kNever};
    const unsigned inside = taps_inside(y, height, filter_height.value, dilation_y) |
                            taps_inside(x, width, filter_width.value, dilation_x) << filter_height.value;
    return {offset, ~inside};
  }

  [[nodiscard]] FKQ_DEVICE Term term(int number) const {
    const unsigned beyond = number < terms ? 0 : kNever;
    int channel = channels_first ? 0 : channels.take(number);
    const int column = filter_width.take(number);
    const int row = filter_height.take(number);
    if (channels_first) channel = number;
    const unsigned edges = is_padded ? 1U << row | 1U << (filter_height.value + column) : 0;
    return {channel * channel_stride + row * dilation_y.value * y_stride + column * dilation_x.value * x_stride,
            edges | beyond};
  }

  int pixels = 0;
  int terms = 0;
  Divisor out_width;
  Divisor out_height;
  Divisor channels;
  Divisor filter_width;
  Divisor filter_height;
  bool channels_first = false;
  int height = 1;
  int width = 1;
  int image_stride = 0;
  int channel_stride = 0;
  int y_stride = 0;
  int x_stride = 0;
  int2 step = {1, 1};
  Divisor dilation_x;
  Divisor dilation_y;
  int2 padding = {0, 0};
  bool is_padded = false;

 private:
  /// A bit for each tap that falls within `size`, if the first is at `start`.
  static FKQ_DEVICE unsigned taps_inside(int start, int size, int taps, const Divisor& dilation) {
    const auto below = [&](int place) {
      return 1U << std::min(dilation.divide(std::max(place - start, 0) + dilation.value - 1), taps);
    };
    return below(size) - below(0);
  }
  static int2 planar(const Spatial& values) { return {static_cast<int>(values[2]), static_cast<int>(values[1])}; }
};

}  // namespace fkq::cuda
