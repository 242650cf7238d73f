#include "kernels/plan/choice.h"

#include <algorithm>
#include <cmath>

#include <fmt/core.h>

#include "kernels/problem/json.h"
#include "kernels/problem/names.h"

namespace fkq {
namespace {

json::object settings_to_json(const Settings& settings) {
  json::object object;
  for (const auto& [name, value] : settings) object[name] = value;
  return object;
}

Settings settings_from_json(const json::value& value) {
  Settings settings;
  for (const auto& item : value.as_object()) {
    settings.push_back({std::string(item.key()), item.value().to_number<std::int64_t>()});
  }
  return settings;
}

json::object plan_to_json(const Plan& plan) {
  json::array restatements;
  for (const auto& [family, variant] : plan.restatements) {
    restatements.emplace_back(json::object{{"family", family}, {"variant", variant}});
  }
  json::object object = {{"restatements", restatements},
                         {"family", plan.kernel.family},
                         {"settings", settings_to_json(plan.kernel.settings)},
                         {"finish", plan.finish}};
  if (!plan.kernel.compiled.empty()) object["compiled"] = plan.kernel.compiled;
  return object;
}

Plan plan_from_json(const json::value& value) {
  Plan plan{.kernel = {string_at(value, "family"), settings_from_json(value.at("settings"))},
            .finish = string_at(value, "finish")};
  if (value.as_object().contains("compiled")) plan.kernel.compiled = string_at(value, "compiled");
  for (const auto& one : value.at("restatements").as_array()) {
    plan.restatements.push_back({string_at(one, "family"), string_at(one, "variant")});
  }
  return plan;
}

double thousandths(double value) { return std::round(value * 1000) / 1000; }

}  // namespace

std::string describe(const Environment& environment) {
  return fmt::format("{} ({} units; {})", environment.model, environment.units, environment.libraries);
}

bool Choice::is_current(const std::vector<FamilyInfo>& families) const {
  return std::ranges::all_of(versions, [&](const Setting& used) {
    if (used.name == kRuleName) return used.value == kRuleVersion;
    const auto family = std::ranges::find(families, used.name, &FamilyInfo::name);
    return family != families.end() && family->version == used.value;
  });
}

json::value to_json(const Environment& environment) {
  return {{"model", environment.model}, {"units", environment.units}, {"libraries", environment.libraries}};
}

json::value to_json(const Choice& choice) {
  json::object object = {{"choice", describe(choice.plan)},
                         {"searched", choice.searched()},
                         {"effort", name_of(choice.effort)},
                         {"floor_us", thousandths(choice.floor_us)},
                         {"seconds_spent", thousandths(choice.seconds_spent)},
                         {"chosen_at", choice.chosen_at}};
  if (choice.searched()) {
    object["time_us"] = thousandths(choice.time_us);
    object["default_us"] = thousandths(choice.default_us);
    object["noisy"] = choice.noisy;
  }
  object["versions"] = settings_to_json(choice.versions);
  object["plan"] = plan_to_json(choice.plan);
  return object;
}

json::value to_json(const Candidate& candidate) {
  json::object object = {{"plan", candidate.plan}, {"workspace", candidate.workspace}};
  if (candidate.time_us) object["time_us"] = thousandths(*candidate.time_us);
  if (candidate.spread) object["spread"] = thousandths(*candidate.spread);
  if (candidate.error) object["error"] = std::stod(fmt::format("{:.2g}", *candidate.error));
  if (!candidate.rejected.empty()) object["rejected"] = candidate.rejected;
  return object;
}

Choice choice_from_json(const json::value& value) {
  Choice choice{.plan = plan_from_json(value.at("plan")),
                .effort = parse_name<Tune>("effort", string_at(value, "effort")),
                .versions = settings_from_json(value.at("versions")),
                .floor_us = number_at(value, "floor_us"),
                .seconds_spent = number_at(value, "seconds_spent"),
                .chosen_at = number_at<std::int64_t>(value, "chosen_at")};
  if (choice.searched()) {
    choice.time_us = number_at(value, "time_us");
    choice.default_us = number_at(value, "default_us");
    choice.noisy = value.at("noisy").as_bool();
  }
  return choice;
}

}  // namespace fkq
