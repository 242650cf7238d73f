#include "kernels/element/tolerance.h"

namespace fkq {

Tolerance::Tolerance(const Problem& problem, double typical_sum, double slack)
    : adds_before_rounding(problem.adds_before_rounding()) {
  if (problem.out.dtype == DType::int32) {
    least = kLeastInt32;
    most = kMostInt32;
    return;
  }
  constexpr double kTf32Summing = 3e-3;
  const TypeInfo& type = info_of(problem.out.dtype);
  absolute = type.absolute_error;
  summing = slack * typical_sum * (problem.may_use_tf32() ? kTf32Summing : type.summing_error);
  // Half a unit in the last place for each term and for the result, since an unfused plan rounds after each step.
  rounding = 1.5 * power_of_two(-type.significant_bits);
  if (size_of(problem.out.dtype) == 1) {
    std::uint8_t code = 0;
    store(problem.out.dtype, &code, 0, INFINITY);
    most = load(problem.out.dtype, &code, 0);
    store(problem.out.dtype, &code, 0, -INFINITY);
    least = load(problem.out.dtype, &code, 0);
  }
}

}  // namespace fkq
