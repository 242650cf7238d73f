#include "kernels/element/tolerance.h"

namespace fkq {
namespace {

struct Precision {
  int significant_bits;
  /// What summing may add, over the sums' root mean square. For the 16-bit types this lies between what fp32 sums
  /// add and what one partial sum rounded to the type adds, so that the check tells them apart.
  double summing;
  /// The spacing of values near zero, or what an fp32 activation may be off by there.
  double absolute;
};

Precision precision_of(DType dtype) {
  switch (dtype) {
    case DType::fp64:
      return {53, 3e-13, 1e-15};
    case DType::fp32:
      return {24, 4e-5, 1e-6};
    case DType::fp16:
      return {11, 1e-4, 2e-5};
    case DType::bf16:
      return {8, 7e-4, 1e-4};
    case DType::fp8_e4m3:
      return {4, 1e-3, 0x1p-9};
    case DType::fp8_e5m2:
      return {3, 1e-3, 1e-4};
    default:  // int8: half a step, and a little for a near-tie that fp32 tips the other way.
      return {24, 4e-6, 0.5005};
  }
}

}  // namespace

Tolerance::Tolerance(const Problem& problem, double typical_sum, double slack)
    : adds_before_rounding(problem.adds_before_rounding()) {
  if (problem.out.dtype == DType::int32) {
    least = kLeastInt32;
    most = kMostInt32;
    return;
  }
  constexpr double kTf32Summing = 3e-3;
  const Precision precision = precision_of(problem.out.dtype);
  absolute = precision.absolute;
  summing = slack * typical_sum * (problem.may_use_tf32() ? kTf32Summing : precision.summing);
  // Half a unit in the last place for each term and for the result, since an unfused plan rounds after each step.
  rounding = 1.5 * power_of_two(-precision.significant_bits);
  if (size_of(problem.out.dtype) == 1) {
    std::uint8_t code = 0;
    store(problem.out.dtype, &code, 0, INFINITY);
    most = load(problem.out.dtype, &code, 0);
    store(problem.out.dtype, &code, 0, -INFINITY);
    least = load(problem.out.dtype, &code, 0);
  }
}

}  // namespace fkq
