#include "kernels/plan/plan.h"

#include <algorithm>
#include <utility>

#include <fmt/core.h>

namespace fkq {

std::int64_t setting_or(const Settings& settings, std::string_view name, std::int64_t absent) {
  const auto found = std::ranges::find(settings, name, &Setting::name);
  return found != settings.end() ? found->value : absent;
}

bool Plan::uses(std::string_view family) const {
  return kernel.family == family || std::ranges::count(restatements, family, &Restating::family) > 0;
}

std::string describe(const Plan& plan) {
  std::string text;
  for (const auto& [family, variant] : plan.restatements) text += fmt::format("{}({}) > ", family, variant);
  text += plan.kernel.family;
  const char* separator = "(";
  for (const auto& [name, value] : plan.kernel.settings) {
    text += fmt::format("{}{}={}", std::exchange(separator, ", "), name, value);
  }
  if (!plan.kernel.settings.empty()) text += ')';
  return plan.finish.empty() ? text : text + " > " + plan.finish;
}

}  // namespace fkq
