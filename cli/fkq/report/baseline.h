// What "the default" means in tables and reports.
#pragma once

#include "kernels/plan/choice.h"

namespace fkq {

/// What a gain is measured against: the library's default, or else the rule's pick.
struct Baseline {
  /// Nothing if the choice was not searched, or the library's default was rejected.
  std::optional<double> time_us;
  bool is_library = false;
  bool is_wrong = false;

  static Baseline of(const Choice& choice);
};

}  // namespace fkq
