#pragma once

#include "kernels/cuda/common/common.cuh"

namespace fkq::cuda {

/// One spatial axis of a weight gradient.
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

}  // namespace fkq::cuda
