// What a problem means, one output at a time, in float64 and with no library. The check, the `direct` kernels and
// `fkq submit --check` all go by this.
#pragma once

#include "kernels/element/view.h"
#include "kernels/problem/problem.h"

namespace fkq {

using InputPointers = std::array<const void*, kRoleCount>;

/// A NaN stays a NaN under every activation.
template <class Real>
FKQ_PORTABLE Real activate(Activation activation, Real value, Real clip) {
  constexpr Real kHalf = 0.5;
  const Real positive = value < 0 ? 0 : value;
  switch (activation) {
    case Activation::identity:
      return value;
    case Activation::relu:
      return positive;
    case Activation::relu6:
      return positive > 6 ? 6 : positive;
    case Activation::relux:
      return positive > clip ? clip : positive;
    case Activation::sigmoid:
      return 1 / (1 + std::exp(-value));
    case Activation::tanh:
      return std::tanh(value);
    case Activation::silu:
      return value / (1 + std::exp(-value));
    case Activation::gelu:
      return kHalf * value * (1 + std::erf(value * static_cast<Real>(0.7071067811865476)));
    default: {
      const Real cubic = value + static_cast<Real>(0.044715) * value * value * value;
      return kHalf * value * (1 + std::tanh(static_cast<Real>(0.7978845608028654) * cubic));
    }
  }
}

/// An output before it is rounded.
struct Exact {
  double value = 0;
  /// What entered the activation, and the summed sizes of the product and the addends that made it up.
  double sum = 0;
  double magnitude = 0;
};

struct Formula {
  Formula() = default;
  Formula(const Problem& problem, const InputPointers& pointers, const Scalars& values);

  /// The sum of products behind the output at `index`. Several threads can share it: each takes every `step`th
  /// term along k or the channels, from `first`.
  [[nodiscard]] FKQ_PORTABLE double sum(const Index& index, int first = 0, int step = 1) const {
    return op == Op::gemm ? gemm_sum(index, first, step) : conv_sum(index, first, step);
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
  std::array<View, kRoleCount> inputs;
  Spatial stride{};
  Spatial dilation{};
  Spatial padding{};
  std::int64_t filters_per_group = 1;

 private:
  [[nodiscard]] FKQ_PORTABLE double input_or(Role role, const Index& index, double absent) const {
    return inputs[role].data != nullptr ? inputs[role].at(index) : absent;
  }

  [[nodiscard]] FKQ_PORTABLE double gemm_sum(const Index& index, int first, int step) const {
    const View& a = inputs[kA];
    const View& b = inputs[kB];
    const int last = a.rank - 1;
    const std::int64_t row = a.offset(with_component(index, last, 0));
    const std::int64_t column = b.offset(with_component(index, last - 1, 0));
    const bool is_strided = a.order == Order::strided && b.order == Order::strided;
    double total = 0;
    for (std::int64_t k = first; k < a.shape[last]; k += step) {
      total += is_strided ? load(a.dtype, a.data, row + k * a.strides[last]) *
                                load(b.dtype, b.data, column + k * b.strides[last - 1])
                          : a.at(with_component(index, last, k)) * b.at(with_component(index, last - 1, k));
    }
    return total;
  }

  [[nodiscard]] FKQ_PORTABLE double conv_sum(const Index& index, int first, int step) const {
    const View& x = inputs[kA];
    const View& w = inputs[kB];
    const std::int64_t image = index[0] * x.strides[0] + index[1] / filters_per_group * w.shape[1] * x.strides[1];
    double total = 0;
    for (std::int64_t tap = 0; tap < w.shape[2] * w.shape[3] * w.shape[4]; ++tap) {
      std::int64_t cell = image;
      std::int64_t weight = index[1] * w.strides[0];
      std::int64_t rest = tap;
      bool inside = true;
      FKQ_UNROLL
      for (int axis = kConvRank - 1; axis >= 2; --axis) {
        const std::int64_t along = w.shape[axis] > 1 ? rest % w.shape[axis] : 0;
        if (w.shape[axis] > 1) rest /= w.shape[axis];
        const std::int64_t place = index[axis] * stride[axis - 2] + along * dilation[axis - 2] - padding[axis - 2];
        inside = inside && place >= 0 && place < x.shape[axis];
        cell += place * x.strides[axis];
        weight += along * w.strides[axis];
      }
      for (std::int64_t channel = first; inside && channel < w.shape[1]; channel += step) {
        total += load(x.dtype, x.data, cell + channel * x.strides[1]) *
                 load(w.dtype, w.data, weight + channel * w.strides[1]);
      }
    }
    return total;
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
