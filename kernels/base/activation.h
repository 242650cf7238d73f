// The activations: their names, and what each computes.
#pragma once

#include <array>
#include <cmath>
#include <string_view>

#include "kernels/base/types.h"

namespace fkq {

/// The numbers enter keys: append, never renumber.
enum class Activation : std::uint8_t { identity, relu, relu6, relux, sigmoid, tanh, silu, gelu, gelu_tanh };

/// In the same order: each one's name, then its aliases.
inline constexpr auto kActivationSpellings =
    std::to_array<std::string_view>({"identity none linear", "relu", "relu6", "relux clipped_relu", "sigmoid", "tanh",
                                     "silu swish", "gelu gelu_erf", "gelu_tanh gelu_new gelu_pytorch_tanh"});

/// Whether it multiplies a value by a gate, so that a sum that has overflowed to minus infinity would give NaN.
constexpr bool is_gated(Activation activation) {
  switch (activation) {
    case Activation::identity:
    case Activation::relu:
    case Activation::relu6:
    case Activation::relux:
    case Activation::sigmoid:
    case Activation::tanh:
      return false;
    case Activation::silu:
    case Activation::gelu:
    case Activation::gelu_tanh:
      return true;
  }
  unreachable();
}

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
    case Activation::gelu_tanh: {
      const Real cubic = value + static_cast<Real>(0.044715) * value * value * value;
      return kHalf * value * (1 + std::tanh(static_cast<Real>(0.7978845608028654) * cubic));
    }
  }
  unreachable();
}

}  // namespace fkq
