// From a problem to the plan that a device's worker has built for it.
#pragma once

#include "daemon/tuning/device_context.h"
#include "kernels/problem/problem_cache.h"

namespace fkq {

/// The worker keeps a built plan for as long as its program lives: here, or with a ticket.
class Programs {
 public:
  explicit Programs(DeviceContext& device);

  /// Null unless the cache has a choice that took at least `effort`. It allocates nothing for a known problem.
  ProgramPtr find(const Recipe& recipe, Tune effort);
  /// For a choice that the tuner has just made. One that is not the cache's serves only the caller.
  ProgramPtr adopt(const Recipe& recipe, const ChoicePtr& choice);

 private:
  DeviceContext& device_;
  ProblemCache<ProgramPtr> cache_;
};

}  // namespace fkq
