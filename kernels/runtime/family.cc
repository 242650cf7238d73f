#include "kernels/runtime/family.h"

#include <algorithm>

#include "kernels/base/error.h"

namespace fkq {

std::optional<double> estimate_with(const KernelFamily& family, const Problem& problem, const Rates& rates) {
  if (problem.is_compound() && !family.takes_compound()) return std::nullopt;
  if (problem.is_packed() && !family.takes_split()) return std::nullopt;
  if (problem.is_empty() && !family.takes_empty()) return std::nullopt;
  return family.estimate_us(problem, rates);
}

std::vector<std::string> variants_of(const Restatement& restatement, const Problem& problem) {
  if (problem.is_empty() || (problem.is_compound() && !restatement.takes_compound)) return {};
  return restatement.variants(problem);
}

void Registry::claim(FamilyInfo info) {
  if (std::ranges::count(families_, info.name, &FamilyInfo::name) > 0) {
    fail(Code::internal, "the kernel family {} is registered twice", info.name);
  }
  families_.push_back(std::move(info));
}

void Registry::add(std::shared_ptr<KernelFamily> family) {
  claim(family->info());
  kernels_.push_back(std::move(family));
}

void Registry::add(Restatement restatement) {
  claim(restatement.info);
  restatements_.push_back(std::move(restatement));
}

const KernelFamily& Registry::kernel(std::string_view name) const {
  const auto found = std::ranges::find(kernels_, name, [](const auto& family) { return family->info().name; });
  if (found == kernels_.end()) fail(Code::not_found, "this device has no kernel family named {}", name);
  return **found;
}

const Restatement& Registry::restatement(std::string_view name) const {
  const auto found = std::ranges::find(restatements_, name, [](const Restatement& one) { return one.info.name; });
  if (found == restatements_.end()) fail(Code::not_found, "this device has no kernel family named {}", name);
  return *found;
}

}  // namespace fkq
