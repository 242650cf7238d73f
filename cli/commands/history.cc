// `fkq history`: the jobs that have run.
#include <fmt/format.h>

#include "cli/client/client.h"
#include "cli/commands/commands.h"
#include "cli/commands/table.h"

namespace fkq {

int show_history(const CommonOptions& common, std::int64_t limit) {
  const json::array jobs =
      Client::connect(common.socket).ask({{"command", "history"}, {"limit", limit}}).at("jobs").as_array();
  if (common.json) return print_json_lines(jobs), kAllDone;
  if (jobs.empty()) return fmt::print("No jobs have run yet.\n"), kAllDone;
  Table table({">ID", "SUBMITTED (UTC)", "NAME", "STATE", "DEVICE", ">TIME", "SOURCE", "KEY", "PROBLEM OR ERROR"});
  for (const json::value& job : jobs) {
    table.add({cell(job, "id"), cell(job, "submitted_at").substr(0, 19).replace(10, 1, " "), cell(job, "name"),
               cell(job, "state"), cell(job, "device"), time_cell(job, "device_us"), cell(job, "source"),
               cell(job, "key"), cell(job, job.as_object().contains("error") ? "error" : "problem")});
  }
  table.print();
  return kAllDone;
}

}  // namespace fkq
