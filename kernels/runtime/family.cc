#include "kernels/runtime/family.h"

#include <algorithm>

#include "kernels/base/error.h"

namespace fkq {
namespace {

template <class Family>
const Family& named(const std::vector<std::shared_ptr<Family>>& families, std::string_view name) {
  const auto found = std::ranges::find(families, name, [](const auto& family) { return family->info().name; });
  if (found == families.end()) fail(Code::not_found, "this device has no kernel family named {}", name);
  return **found;
}

}  // namespace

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

void Registry::add(std::shared_ptr<Restatement> restatement) {
  claim(restatement->info());
  restatements_.push_back(std::move(restatement));
}

const KernelFamily& Registry::kernel(std::string_view name) const { return named(kernels_, name); }

const Restatement& Registry::restatement(std::string_view name) const { return named(restatements_, name); }

}  // namespace fkq
