// `fkq history`: the jobs that have run.
#pragma once

#include <optional>

#include "cli/fkq/commands/commands.h"

namespace fkq {

/// An empty text stands for a flag that was not given.
struct HistoryOptions {
  std::string since;
  std::string until;
  std::string state;
  std::string key;
  std::string name;
  /// "problem" or "user".
  std::string by;
  bool csv = false;
  std::optional<std::int64_t> limit;
};

int show_history(const CommonOptions& common, const HistoryOptions& options);

}  // namespace fkq
