// The commands that take a workload. Each returns the exit status.
#pragma once

#include "cli/fkq/commands/commands.h"
#include "cli/fkq/workload/workload.h"

namespace fkq {

struct TuneOptions {
  std::vector<std::string> paths;
  bool exhaustive = false;
  bool stale = false;
  /// Such as "2/8".
  std::string shard;
  std::string libraries;
  std::string device;
};

/// Reads `paths`, and the logs of `program` unless that is empty.
int print_shapes(const CommonOptions& common, const std::vector<std::string>& paths,
                 const std::vector<std::string>& program);
int tune_workload(const CommonOptions& common, const TuneOptions& options);

/// Asks the daemon about resident tensors, and connects only when a job names one.
FindResident resident_finder(const CommonOptions& common);
/// The table that `fkq tune` ends with. The records have `calls`.
void print_gains(json::array records);

}  // namespace fkq
