#include "kernels/plan/plan.h"

#include <algorithm>
#include <utility>

#include "kernels/base/error.h"
#include "kernels/base/text.h"

namespace fkq {
namespace {

/// Takes what stands before `separator` off the front of `text`.
std::string_view take_until(std::string_view& text, std::string_view separator) {
  const std::string_view taken = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(text.size(), taken.size() + separator.size()));
  return taken;
}

Setting parse_setting(std::string_view text) {
  const std::string name(take_until(text, "="));
  const auto value = parse_number<std::int64_t>(text);
  if (!value) fail(Code::invalid_job, "the setting {:.40} needs a whole number, not \"{:.40}\"", name, text);
  return {name, *value};
}

}  // namespace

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

Plan parse_plan(std::string_view text) {
  Plan plan;
  for (std::string_view rest = text; !rest.empty();) {
    std::string_view step = take_until(rest, " > ");
    const std::string family(take_until(step, "("));
    std::string_view inside = take_until(step, ")");
    if (!inside.empty() && inside.find('=') == std::string_view::npos) {
      plan.restatements.push_back({family, std::string(inside)});
      continue;
    }
    plan.kernel.family = family;
    while (!inside.empty()) plan.kernel.settings.push_back(parse_setting(take_until(inside, ", ")));
    plan.finish = rest;
    return plan;
  }
  fail(Code::invalid_job, "\"{:.200}\" is no plan: it names no kernel", text);
}

}  // namespace fkq
