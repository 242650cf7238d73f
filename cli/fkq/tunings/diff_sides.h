// Where the two sides of `fkq tunings diff` come from.
#pragma once

#include "cli/fkq/report/comparison.h"
#include "cli/fkq/tunings/tunings.h"

namespace fkq {

struct Side {
  /// The export's path, if there is one, and the environment.
  std::string title;
  Environment environment;
  /// By key. Only searched ones, and of their candidates only the winner.
  std::map<std::string, Record> records;
  /// The problems whose search failed, each with the reason.
  std::vector<std::string> failures;
};

/// The old and the new. With a workload, they hold only its problems, with its calls.
std::pair<Side, Side> gather_sides(const CommonOptions& common, const DiffOptions& options);

}  // namespace fkq
