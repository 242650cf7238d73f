#include "cli/fkq/tunings/weights.h"

#include <algorithm>

#include <fmt/format.h>

#include "cli/fkq/output/table.h"

namespace fkq {

std::optional<Weights> read_weights(const std::vector<std::string>& paths) {
  if (paths.empty()) return std::nullopt;
  const Workload workload = read_workload(paths);
  if (!workload.bad_jobs.empty()) throw Error(Code::bad_file, workload.bad_jobs.front());
  for (const std::string& line : workload.remarks()) remark(line);
  Weights weights;
  for (const WorkItem& item : workload.items) weights.emplace(item.key, item);
  return weights;
}

void mention_missing(const Weights& weights, const std::function<bool(const std::string& key)>& is_there) {
  const auto missing = std::ranges::count_if(weights, [&](const auto& entry) { return !is_there(entry.first); });
  if (missing > 0) {
    fmt::print(stderr, "fkq: left out, for want of a choice: {} of the workload's {}; fkq tune searches them\n",
               missing, counted(std::ssize(weights), "problem"));
  }
}

}  // namespace fkq
