// Finding a problem's plan: by rule, or by a race.
#pragma once

#include <functional>

#include "kernels/plan/choice.h"
#include "kernels/runtime/family.h"

namespace fkq {

/// Called before each use of the device with the candidate that is about to run, so that a crash or a hang can be
/// blamed on it. If that run `is_timed`, nothing else should use the device until the next call. It may block; that
/// time is not charged to the search.
using Announce = std::function<void(const std::string& candidate, bool is_timed)>;

/// Fails with `Code::unsupported` if no plan passes, `Code::out_of_memory` if the problem does not fit, and
/// `Code::device_fault` if the announced candidate broke the device.
Tuning search(const Device& device, Stream& stream, const SearchRequest& request, const Announce& announce = {});

}  // namespace fkq
