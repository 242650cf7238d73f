#include "kernels/base/names.h"
#include "kernels/restate/restatements.h"

namespace fkq {
namespace {

std::vector<std::string> widen_variants(const Problem& problem) {
  if (problem.is_packed()) return {};
  const DType a = problem.a().dtype;
  const DType b = problem.b().dtype;
  std::vector<std::string> variants;
  const auto offer = [&](DType wide) {
    const auto fits = [&](DType dtype) { return dtype == wide || size_of(dtype) < size_of(wide); };
    if (fits(a) && fits(b) && (a != wide || b != wide)) variants.emplace_back(name_of(wide));
  };
  if (product_dtype(problem) == DType::fp64) {
    offer(DType::fp64);
  } else if (problem.has_integer_sums()) {
    // Integer sums must stay exact. fp32 promises that below 2^24, and only if no transform comes between.
    offer(problem.op == Op::gemm && problem.depth() <= kLargestExactInFp32 / kLargestInt8Term ? DType::fp32
                                                                                              : DType::fp64);
  } else {
    const bool prefers_bf16 =
        is_half(a) || is_half(b) ? a == DType::bf16 || b == DType::bf16 : problem.out.dtype == DType::bf16;
    offer(prefers_bf16 ? DType::bf16 : DType::fp16);
    offer(DType::fp32);
  }
  return variants;
}

void apply_widen(Draft& draft, const std::string& variant) {
  const auto wide = parse_name<DType>("widen", variant);
  // While the factors are still integers, this takes alpha out of the product, which then stays exact.
  if (draft.core().has_integer_sums()) redirect_densely(draft);
  for (const Role role : {kA, kB}) {
    const Operand factor = *draft.core().inputs[role];
    if (factor.dtype == wide) continue;
    draft.restage(role, staging_for(factor, wide, factor.shape, present_axes(draft.core(), factor)));
  }
  const Problem& core = draft.core();
  if (product_dtype(core) != core.out.dtype && !finishes_its_sums(core)) redirect_densely(draft);
}

}  // namespace

Restatement make_widen() {
  return {
      {"widen", 1, "converts the factors, without loss, to a type that a kernel takes"}, widen_variants, apply_widen};
}

}  // namespace fkq
