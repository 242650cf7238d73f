// The operands of a weight gradient, as our kernels index them.
#pragma once

#include "kernels/cuda/common/common.cuh"

namespace fkq::cuda {

/// The outputs that a thread of `wgrad` or `sliding` takes at once. The sides of most layers are multiples of this.
inline constexpr int kRun = 7;

/// Whether every index and step of those kernels fits 32 bits, with a tile's overhang.
inline bool fits_32_bits(const Problem& problem) {
  constexpr double kMostCells = 0x1p30;
  for (int axis = 0; axis < kSpatialRank; ++axis) {
    const auto past = [&](const Operand& operand, std::int64_t step) {
      return static_cast<double>(operand.size(2 + axis) + 2 * kRun) * static_cast<double>(step);
    };
    const double cells = past(problem.b(), problem.stride[axis]) + past(problem.out, problem.dilation[axis]) +
                         static_cast<double>(problem.padding[axis]);
    if (cells > kMostCells) return false;
  }
  const std::int64_t step =
      std::max(ceil_div<std::int64_t>(problem.b().size(4), kRun) * problem.stride[2], problem.dilation[2]);
  return problem.largest_span() <= kMostIndexed && step * problem.a().stride(4) <= kMostIndexed;
}

/// Of a weight gradient, whose factors must also have one type that our kernels take.
inline bool is_depthwise_with_channels_last(const Problem& problem) {
  const DType dtype = problem.a().dtype;
  if (problem.b().dtype != dtype || (!is_half(dtype) && dtype != DType::fp32)) return false;
  const bool is_depthwise = problem.out.size(1) == 1 && problem.out.size(0) == problem.groups;
  return is_depthwise && problem.a().stride(1) == 1 && problem.b().stride(1) == 1 && fits_32_bits(problem);
}

/// One spatial axis.
struct WgradAxis {
  /// The place in x where that tap meets that output.
  [[nodiscard]] FKQ_DEVICE int cell(int output, int tap) const { return output * stride - padding + tap * dilation; }
  [[nodiscard]] FKQ_DEVICE bool lacks(int cell) const {
    return static_cast<unsigned>(cell) >= static_cast<unsigned>(cells);
  }

  int cells;
  int outputs;
  int taps;
  int stride;
  int dilation;
  int padding;
  int x_stride;
  int dy_stride;
  int w_stride;
};

inline WgradAxis axis_of(const Problem& problem, int axis) {
  const auto narrow = [](std::int64_t number) { return static_cast<int>(number); };
  return {.cells = narrow(problem.a().size(2 + axis)),
          .outputs = narrow(problem.b().size(2 + axis)),
          .taps = narrow(problem.out.size(2 + axis)),
          .stride = narrow(problem.stride[axis]),
          .dilation = narrow(problem.dilation[axis]),
          .padding = narrow(problem.padding[axis]),
          .x_stride = narrow(problem.a().stride(2 + axis)),
          .dy_stride = narrow(problem.b().stride(2 + axis)),
          .w_stride = narrow(problem.out.stride(2 + axis))};
}

struct WgradOperands {
  /// Takes all but the addresses.
  void describe(const Problem& problem) {
    depth = axis_of(problem, 0);
    height = axis_of(problem, 1);
    width = axis_of(problem, 2);
    x_image_stride = static_cast<int>(problem.a().stride(0));
    x_channel_stride = static_cast<int>(problem.a().stride(1));
    dy_image_stride = static_cast<int>(problem.b().stride(0));
    dy_filter_stride = static_cast<int>(problem.b().stride(1));
    w_filter_stride = static_cast<int>(problem.out.stride(0));
    w_channel_stride = static_cast<int>(problem.out.stride(1));
    weights = static_cast<int>(problem.out.span());
  }

  void take_addresses(const Arguments& arguments) {
    x = arguments.inputs[kA];
    dy = arguments.inputs[kB];
    partial = static_cast<float*>(arguments.workspace);
  }

  const void* x;
  const void* dy;
  float* partial;

  WgradAxis depth;
  WgradAxis height;
  WgradAxis width;
  int x_image_stride;
  int x_channel_stride;
  int dy_image_stride;
  int dy_filter_stride;
  int w_filter_stride;
  int w_channel_stride;
  int weights;
};

}  // namespace fkq::cuda
