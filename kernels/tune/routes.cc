#include "kernels/tune/routes.h"

#include <algorithm>

#include "kernels/runtime/draft.h"

namespace fkq {
namespace {

struct Branch {
  Draft draft;
  Plan plan;
};

std::vector<Branch> branches_for(const Registry& registry, const Problem& problem) {
  std::vector<Branch> branches = {{Draft(problem), {}}};
  for (const auto& restatement : registry.restatements()) {
    const std::size_t earlier = branches.size();
    for (std::size_t parent = 0; parent < earlier; ++parent) {
      auto variants = variants_of(restatement, branches[parent].draft.core());
      variants.erase(std::ranges::unique(variants).begin(), variants.end());
      for (const std::string& variant : variants) {
        Branch branch = branches[parent];
        restatement.apply(branch.draft, variant);
        branch.plan.restatements.push_back({restatement.info.name, variant});
        branch.plan.finish = branch.draft.finish();
        branches.push_back(std::move(branch));
      }
    }
  }
  return branches;
}

struct CopyTimes {
  double estimate_us = 0;
  double least_us = 0;
};

/// Of one repeat.
CopyTimes time_of_copies(const Device& device, const Draft& draft) {
  // A copy whose source is still in the cache can beat memory speed, by about this much.
  constexpr double kLuckyCopies = 0.5;
  CopyTimes times;
  for (const Problem* map : draft.copies()) {
    times.estimate_us += device.registry().kernel(kMapFamily).estimate_us(*map, device.rates()).value();
    times.least_us += kLuckyCopies * floor_us(*map, device.rates());
  }
  return times;
}

/// A channel's weights lie apart, so reading each moves more than its own bytes.
double mending_us(const Problem& pass, const Rates& rates) {
  constexpr double kBytesPerWeight = 16;
  return 2 * rates.launch_us + kBytesPerWeight * static_cast<double>(product(pass.b().shape)) / rates.bytes;
}

}  // namespace

Plan Route::with(Settings settings) const {
  Plan complete = plan;
  complete.kernel.settings = std::move(settings);
  return complete;
}

std::vector<Route> routes_for(const Device& device, const Problem& problem) {
  const Rates& rates = device.rates();
  std::vector<Route> routes;
  for (const auto& [draft, restated] : branches_for(device.registry(), problem)) {
    const auto core = draft.kernel_problem();
    if (!core) continue;
    const CopyTimes copies = time_of_copies(device, draft);
    const double last_step_us = draft.is_mended() ? mending_us(problem, rates) : 0;
    for (const auto& family : device.registry().kernels()) {
      Plan plan = restated;
      const FamilyInfo info = family->info();
      plan.kernel = {.family = info.name, .plugin = info.plugin};
      if (!problem.family.empty() && !plan.uses(problem.family)) continue;
      // `direct` solves anything, so it gains nothing from a restatement that the job did not ask for.
      const bool is_direct = plan.kernel.family == kDirectFamily;
      const bool is_asked_for = !problem.family.empty() && problem.family != kDirectFamily;
      if (is_direct && !plan.restatements.empty() && !is_asked_for) continue;
      const auto estimate = estimate_with(*family, *core, rates);
      if (!estimate) continue;
      const double least = std::min(*estimate, floor_us(*core, rates)) - rates.launch_us;
      routes.push_back({std::move(plan), family.get(), *core,
                        draft.repeats() * (copies.estimate_us + *estimate) + last_step_us,
                        draft.repeats() * (copies.least_us + least)});
    }
  }
  std::ranges::stable_sort(routes, {}, &Route::estimate_us);
  return routes;
}

}  // namespace fkq
