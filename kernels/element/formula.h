// What a problem means, one output at a time, in float64 and with no library. The check, the `direct` kernels and
// `fkq submit --check` all go by this.
#pragma once

#include "kernels/operations/all.h"

namespace fkq {

using InputPointers = std::array<const void*, kRoleCount>;

/// An output before it is rounded.
struct Exact {
  double value = 0;
  /// What entered the activation, and the summed sizes of the product and the addends that made it up.
  double sum = 0;
  double magnitude = 0;
};

struct Formula : Terms {
  Formula() = default;
  Formula(const Problem& problem, const InputPointers& pointers, const Scalars& values);

  /// terms.h says what these three mean.
  [[nodiscard]] FKQ_PORTABLE double sum(const Index& index, int first = 0, int step = 1) const {
    return with_operation(op, [&](auto operation) { return operation.sum(*this, index, first, step); });
  }
  [[nodiscard]] FKQ_PORTABLE bool is_outlier(int role, const Index& index) const {
    return has_outliers(role) &&
           with_operation(op, [&](auto operation) { return operation.is_outlier(*this, role, index); });
  }
  [[nodiscard]] FKQ_PORTABLE Exposure exposure(const Index& index) const {
    return with_operation(op, [&](auto operation) { return operation.exposure(*this, index); });
  }

  /// alpha and the scales, at `index`.
  [[nodiscard]] FKQ_PORTABLE double factor(const Index& index) const {
    return scalars.alpha * input_or(kScaleA, index, 1) * input_or(kScaleB, index, 1);
  }

  [[nodiscard]] FKQ_PORTABLE Exact finish(const Index& index, double sum) const {
    const double scaled = factor(index) * sum;
    const double addend = scalars.beta * input_or(kAddend, index, 0);
    const double bias = input_or(kBias, index, 0);
    const double whole = scaled + addend + bias;
    return {activate(activation, whole, scalars.clip), whole, fabs(scaled) + fabs(addend) + fabs(bias)};
  }

  Op op = Op::gemm;
  Activation activation = Activation::identity;
  Scalars scalars;

 private:
  [[nodiscard]] FKQ_PORTABLE double input_or(Role role, const Index& index, double absent) const {
    return inputs[role].data != nullptr ? inputs[role].at(index) : absent;
  }
};

/// One output tensor, and how its elements are numbered and placed in the whole.
struct PartView {
  PartView() = default;
  PartView(const Problem& problem, const OutputPart& part, const void* start);

  [[nodiscard]] FKQ_PORTABLE Index in_whole(const Index& index) const {
    return with_component(index, channel_axis, component(index, channel_axis) + first_channel);
  }

  View view;
  Walk walk;
  int channel_axis = 0;
  std::int64_t first_channel = 0;
};

}  // namespace fkq
