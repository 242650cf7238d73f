#include "kernels/tune/candidates.h"

#include <algorithm>

#include "kernels/plan/result.h"

namespace fkq {

Candidates::Candidates(const Device& device, Stream& stream, const SearchRequest& request, const Announce& announce)
    : device(device),
      stream(stream),
      request(request),
      clock(announce, /*watches_pauses=*/request.effort != Tune::off),
      routes(routes_for(device, request.problem)),
      stopwatch(stream, request.problem, Stopwatch::sets_to_outgrow_cache(request.problem, device.rates())),
      check(device, stream, request.problem, stopwatch.first_set()) {}

void Candidates::guarded(Entry& entry, const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    if (error.code() == Code::device_fault) throw;
    // What a deterministic job runs must not depend on how much memory happens to be free.
    if (error.code() == Code::out_of_memory && request.problem.deterministic) throw;
    if (error.code() == Code::out_of_memory) {
      lacked_memory = true;
      if (request.problem.bytes() + entry.evidence.workspace < device.memory_bytes()) lacked_free_memory = true;
    }
    stream.wait();
    entry.evidence.rejected = Failure::of(error).message;
    entry.evidence.is_wrong = error.code() == Code::wrong_result;
    entry.built.reset();
  }
}

Candidates::Entry* Candidates::find(const Plan& plan) {
  const auto found = std::ranges::find(entries, describe(plan), [](const Entry& entry) { return entry.evidence.plan; });
  return found != entries.end() ? &*found : nullptr;
}

Candidates::Entry& Candidates::add(const Route* route, Plan plan, std::string rejected) {
  Candidate evidence{.plan = describe(plan), .rejected = std::move(rejected), .plugin = plan.kernel.plugin};
  return entries.emplace_back(Entry{std::move(plan), route, std::move(evidence)});
}

/// A plan that is banned stands in the evidence with the reason.
bool Candidates::is_banned(const Route* route, const Plan& plan) {
  const auto ban = std::ranges::find_if(request.banned, [&](const Candidate& one) { return forbids(one, plan); });
  if (ban != request.banned.end() && find(plan) == nullptr) add(route, plan, ban->rejected);
  return ban != request.banned.end();
}

/// A plugin may crash or hang even here, so its route is announced like a candidate.
std::vector<Settings> Candidates::proposals_of(const Route& route, Tune effort) {
  if (route.plan.kernel.plugin.empty()) return route.family->propose(stream, route.kernel_problem, effort);
  if (effort == Tune::off && request.problem.family != route.plan.kernel.family) return {};
  if (is_banned(&route, route.plan)) return {};
  // The route stands in the evidence for all that it might have proposed.
  const auto reject = [&](const std::string& reason) {
    if (find(route.plan) == nullptr) add(&route, route.plan, reason);
    return std::vector<Settings>();
  };
  const auto is_its_fault = [&](const Candidate& ban) {
    return ban.plugin == route.plan.kernel.plugin && is_for_fault(ban) &&
           parse_plan(ban.plan).kernel.family == route.plan.kernel.family;
  };
  // A plugin is not asked again once this many of its kernels have brought a worker down on one problem.
  constexpr int kMostFaults = 3;
  if (std::ranges::count_if(request.banned, is_its_fault) >= kMostFaults) {
    return reject(fmt::format("{} of its kernels brought a worker down", kMostFaults));
  }
  clock.take_turn(describe(route.plan), false);
  try {
    return route.family->propose(stream, route.kernel_problem, effort);
  } catch (const Error& error) {
    return reject(error.what());
  }
}

Candidates::Entry* Candidates::build_and_check(const Route* route, Plan plan) {
  if (find(plan) != nullptr || is_banned(route, plan)) return nullptr;
  Entry& entry = add(route, std::move(plan));
  const std::string& name = entry.evidence.plan;
  clock.take_turn(name, false);
  guarded(entry, [&] {
    entry.built = std::make_unique<BuiltPlan>(device, stream, request.problem, entry.plan);
    entry.evidence.workspace = entry.built->workspace_bytes() + entry.built->prepared_bytes();
    const double started = clock.seconds();
    entry.evidence.error = check.require_right(*entry.built, [&] { clock.take_turn(name, false); });
    entry.check_seconds = clock.seconds() - started;
    // A second launch goes wrong if the first has written over an input, which in a job may be a resident weight.
    if (!entry.plan.kernel.plugin.empty()) static_cast<void>(check.require_right(*entry.built, {}, /*launches=*/2));
  });
  return entry.built ? &entry : nullptr;
}

const Route* Candidates::route_of(const Plan& plan) const {
  const auto route = std::ranges::find_if(routes, [&](const Route& one) {
    return one.plan.restatements == plan.restatements && one.plan.kernel.family == plan.kernel.family;
  });
  return route != routes.end() ? &*route : nullptr;
}

}  // namespace fkq
