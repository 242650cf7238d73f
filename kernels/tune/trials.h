// The kinds of operands on which the check runs a kernel.
#pragma once

#include <string_view>
#include <vector>

#include "kernels/element/fill.h"

namespace fkq {

struct Trial {
  enum class Kind : std::uint8_t {
    /// Signs that nearly cancel. Each sum is a small integer, which one lost term changes in any output type.
    small_integers,
    /// Random values that are huge in one factor where they are tiny in the other, and far larger outliers. An output
    /// that sums no outlier, or multiplies it by zero, must be as exact as ever.
    many_sizes,
    /// Random values with NaNs for outliers, which must reach the outputs that sum them and no others. A GEMM's c is
    /// all NaN, and its beta 0.
    nans,
    /// Large sums that the addends all but cancel. Nothing is left if they were rounded before.
    cancelled_sums,
    /// Factors of -128 and -127, whose sums are past the integers that fp32 holds.
    large_integers,
    /// Factors of -128, whose sums are past int32.
    overflowing_integers,
    /// For precision and activations.
    random,
  };

  /// Whether it has the same factors as `other`, apart from outliers.
  [[nodiscard]] bool shares_sums_with(const Trial& other) const;
  /// Sets what an input of `problem` is filled with, apart from outliers.
  void shape(Fill& fill, const Problem& problem, int role) const;
  /// What stands for an outlier in a factor of that type. 0 if it has none.
  [[nodiscard]] double outlier(DType dtype) const;

  struct Scale {
    Scalars scalars;
    /// What the error of summing is measured against.
    double typical_sum = 1;
  };
  /// `measured` is the root mean square of the trial's sums.
  [[nodiscard]] Scale scale(const Problem& problem, double measured) const;

  Kind kind = Kind::random;
  std::uint64_t seed = 0;
  /// Completes "wrong on".
  std::string_view name;
};

/// The last is random. `sums` is how many distinct ones the problem has.
std::vector<Trial> trials_for(const Problem& problem, std::int64_t sums);

}  // namespace fkq
