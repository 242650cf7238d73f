#include "kernels/tune/search.h"

#include <algorithm>
#include <ctime>

#include "kernels/tune/race.h"

namespace fkq {
namespace {

/// Null if it fails. Only its kernel is taken as it is: the rest must be one of this problem's routes.
Candidates::Entry* try_given_plan(Candidates& candidates, const Plan& given) {
  const Route* const route = candidates.route_of(given);
  if (route == nullptr) {
    candidates.add(nullptr, given, "it does not apply to this problem");
    return nullptr;
  }
  Plan plan = route->with(given.kernel.settings);
  plan.kernel.compiled = given.kernel.compiled;
  return candidates.build_and_check(route, std::move(plan));
}

/// The first of the route's proposals that passes the check, or null.
Candidates::Entry* try_route(Candidates& candidates, const Route& route) {
  for (Settings& settings : candidates.proposals_of(route, Tune::off)) {
    if (auto* entry = candidates.build_and_check(&route, route.with(std::move(settings)))) return entry;
  }
  return nullptr;
}

Candidates::Entry* try_fallback(Candidates& candidates, const Plan& plan) {
  const Route* const route = candidates.route_of(plan);
  const bool is_left_to_library = route != nullptr && route->family->is_library() && plan.kernel.settings.empty();
  return is_left_to_library ? try_route(candidates, *route) : try_given_plan(candidates, plan);
}

/// The first plan that passes the check: the hint, a fallback, or else one in the order of the routes.
Candidates::Entry& pick_by_rule(Candidates& candidates) {
  const Problem& problem = candidates.request.problem;
  if (candidates.request.hint) {
    if (auto* entry = try_given_plan(candidates, *candidates.request.hint)) return *entry;
  }
  for (const Plan& plan : candidates.request.fallbacks) {
    if (auto* entry = try_fallback(candidates, plan)) return *entry;
  }
  for (const Route& route : candidates.routes) {
    if (auto* entry = try_route(candidates, route)) return *entry;
  }
  const std::string subject = problem.family.empty() ? "fkq" : "family " + problem.family;
  if (candidates.entries.empty()) fail(Code::unsupported, "{} has no plan for {}", subject, describe(problem));
  const Candidate& first = candidates.entries.front().evidence;
  fail(candidates.lacked_memory ? Code::out_of_memory : Code::unsupported,
       "{} has no plan that works for {}; {} was rejected: {}", subject, describe(problem), first.plan, first.rejected);
}

/// Notes what would make the choice lapse or become outdated.
void note_versions(Choice& choice, const Problem& problem, const std::vector<FamilyInfo>& families) {
  for (const FamilyInfo& family : families) {
    const bool copies = family.name == kMapFamily && !choice.plan.restatements.empty();
    if (copies || choice.plan.uses(family.name)) choice.versions.push_back({family.name, family.version});
    const bool has_raced = choice.searched() && family.is_plugin_for(problem);
    if (has_raced && std::ranges::count(choice.raced, family.plugin) == 0) choice.raced.push_back(family.plugin);
  }
  if (!choice.searched()) choice.versions.push_back({std::string(kRuleName), kRuleVersion});
}

}  // namespace

Tuning search(const Device& device, Stream& stream, const SearchRequest& request, const Announce& announce) {
  const Problem& problem = request.problem;
  Candidates candidates(device, stream, request, announce);
  Candidates::Entry& by_rule = pick_by_rule(candidates);
  Tuning tuning{.is_temporary = candidates.lacked_memory};
  Choice& choice = tuning.choice;
  if (request.effort != Tune::off && !problem.deterministic) choice.effort = std::max(request.effort, Tune::now);
  const Candidates::Entry& winner = choice.searched() ? race(candidates, by_rule, choice) : by_rule;
  choice.plan = winner.plan;
  choice.plan.kernel.compiled = winner.built->compiled();
  choice.is_incomplete = choice.searched() && candidates.lacked_free_memory;
  note_versions(choice, problem, device.registry().families());
  choice.floor_us = floor_us(problem, device.rates());
  // The CPU's rates are only nominal, and a transform needs less arithmetic than the floor assumes.
  if (choice.searched()) choice.floor_us = std::min(choice.floor_us, choice.time_us);
  choice.memory_us = memory_us(problem, device.rates());
  choice.arithmetic_us = arithmetic_us(problem, device.rates());
  choice.seconds_spent = candidates.clock.seconds();
  choice.chosen_at = std::time(nullptr);
  for (const Candidates::Entry& entry : candidates.entries) tuning.evidence.push_back(entry.evidence);
  return tuning;
}

}  // namespace fkq
