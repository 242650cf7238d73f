// Enumerating: every way of restating a problem into one that some family solves.
#pragma once

#include <vector>

#include "kernels/runtime/family.h"

namespace fkq {

/// A plan that lacks only its kernel's settings.
struct Route {
  Plan plan;
  const KernelFamily* family = nullptr;
  Problem kernel_problem;
  double estimate_us = 0;
  /// No kernel on this route can be faster: its copies, plus the kernel's floor.
  double bound_us = 0;

  [[nodiscard]] Plan with(Settings settings) const;
};

/// The lowest estimate first. The order depends on the problem and the environment alone.
std::vector<Route> routes_for(const Device& device, const Problem& problem);

}  // namespace fkq
