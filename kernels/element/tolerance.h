// How far an output may lie from the exact value.
#pragma once

#include "kernels/element/formula.h"

namespace fkq {

struct Tolerance {
  Tolerance() = default;
  /// `typical_sum` is the root mean square of the sums of products. `slack` multiplies what summing may add.
  Tolerance(const Problem& problem, double typical_sum, double slack = 1);

  /// The exact value, brought into the range of the output type if that saturates.
  [[nodiscard]] FKQ_PORTABLE double target(double value) const { return clamped(value, least, most); }

  /// `factor` is what the sum was multiplied by.
  [[nodiscard]] FKQ_PORTABLE double allowed(const Exact& exact, double factor) const {
    const double rounded = adds_before_rounding ? fabs(exact.sum) : exact.magnitude;
    return absolute + summing * fabs(factor) + rounding * (rounded + fabs(exact.value));
  }

  double absolute = 0;
  double summing = 0;
  double rounding = 0;
  double least = -INFINITY;
  double most = INFINITY;
  bool adds_before_rounding = false;
};

}  // namespace fkq
