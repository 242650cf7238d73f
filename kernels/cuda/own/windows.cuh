// Addressing a 1D or 2D convolution's input as a matrix of pixels by terms, without unfolding it.
#pragma once

#include "kernels/cuda/own/common.cuh"

namespace fkq::cuda {

/// Whether the depth axis is trivial and every index fits 32 bits.
inline bool is_planar_conv(const Problem& problem) {
  if (problem.op != Op::conv) return false;
  const std::int64_t overhang = (problem.padding[1] + problem.padding_after(1)) * problem.a().stride(3) +
                                (problem.padding[2] + problem.padding_after(2)) * problem.a().stride(4);
  return problem.a().size(2) == 1 && problem.b().size(2) == 1 && problem.out.size(2) == 1 && problem.padding[0] == 0 &&
         problem.largest_span() + overhang <= kMostIndexed;
}

struct Windows {
  /// The top left cell of a pixel's window, which may lie in the padding.
  struct Corner {
    int offset;
    int y;
    int x;
  };

  /// One term of every sum, relative to a corner.
  struct Term {
    int offset;
    int row;
    int column;
  };

  /// A term as a table holds it. It is inside the image if a pixel's `mask` has both bits of `needs`.
  struct alignas(8) Entry {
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
        dilation(planar(conv.dilation)),
        padding(planar(conv.padding)) {}

  /// Whether a mask has a bit for each of the filter's rows and columns.
  [[nodiscard]] bool fits_mask() const { return filter_height.value + filter_width.value < 32; }

  /// A pixel past the last has its window far below the image.
  [[nodiscard]] FKQ_DEVICE Corner corner(int pixel) const {
    if (pixel >= pixels) return {0, height, 0};
    const int x = out_width.take(pixel) * step.x - padding.x;
    const int y = out_height.take(pixel) * step.y - padding.y;
    return {pixel * image_stride + y * y_stride + x * x_stride, y, x};
  }

  [[nodiscard]] FKQ_DEVICE Term term(int number) const {
    int channel = channels_first ? 0 : channels.take(number);
    const int column = filter_width.take(number);
    const int row = filter_height.take(number);
    if (channels_first) channel = number;
    return {channel * channel_stride + row * dilation.y * y_stride + column * dilation.x * x_stride, row, column};
  }

  [[nodiscard]] FKQ_DEVICE bool is_inside(const Corner& corner, const Term& term) const {
    return static_cast<unsigned>(corner.y + term.row * dilation.y) < static_cast<unsigned>(height) &&
           static_cast<unsigned>(corner.x + term.column * dilation.x) < static_cast<unsigned>(width);
  }

  [[nodiscard]] FKQ_DEVICE unsigned mask(const Corner& corner) const {
    unsigned bits = 0;
    for (int row = 0; row < filter_height.value; ++row) {
      bits |= unsigned{static_cast<unsigned>(corner.y + row * dilation.y) < static_cast<unsigned>(height)} << row;
    }
    for (int column = 0; column < filter_width.value; ++column) {
      bits |= unsigned{static_cast<unsigned>(corner.x + column * dilation.x) < static_cast<unsigned>(width)}
              << (30 - column);
    }
    return bits;
  }

  [[nodiscard]] FKQ_DEVICE Entry entry(int number) const {
    if (number >= terms) return {0, kNever};
    const Term found = term(number);
    return {found.offset, 1U << found.row | 1U << (30 - found.column)};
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
  int2 dilation = {1, 1};
  int2 padding = {0, 0};

 private:
  static int2 planar(const Spatial& values) { return {static_cast<int>(values[2]), static_cast<int>(values[1])}; }
};

}  // namespace fkq::cuda
