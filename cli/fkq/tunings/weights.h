// `--workload`: which problems a comparison or a report is about, and how much each counts.
#pragma once

#include <functional>

#include "cli/fkq/workload/workload.h"

namespace fkq {

/// By key.
using Weights = std::map<std::string, WorkItem>;

/// Nothing if there are no paths. Fails if a job is bad, since the weights would be wrong without it.
std::optional<Weights> read_weights(const std::vector<std::string>& paths);

/// Says on standard error how many of the problems are left out for want of a choice.
void mention_missing(const Weights& weights, const std::function<bool(const std::string& key)>& is_there);

}  // namespace fkq
