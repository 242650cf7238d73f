// The commands that ask the daemon about itself.
#include <fmt/format.h>

#include "cli/client/client.h"
#include "cli/commands/commands.h"
#include "cli/commands/table.h"

namespace fkq {

int show_status(const CommonOptions& common) {
  const json::value status = Client::connect(common.socket).ask({{"command", "status"}});
  if (common.json) return print_json_lines(json::array(1, status)), kAllDone;
  const json::value& jobs = status.at("jobs");
  fmt::print("fkqd {}, process {}, up for {} s\nsocket    {}\nstate     {}\n", cell(status, "version"),
             cell(status, "pid"), cell(status, "uptime_s"), cell(status, "socket"), cell(status, "state_dir"));
  fmt::print("jobs      {} done, {} failed, {} cancelled\nsearches  {}\n\n", cell(jobs, "done"), cell(jobs, "failed"),
             cell(jobs, "cancelled"), cell(status, "searches"));
  Table table({"DEVICE", "MODEL", ">MEMORY", ">QUEUED", ">RUNNING", ">TUNING", ">TO SEARCH", "LIBRARIES"});
  for (const json::value& device : status.at("devices").as_array()) {
    const json::value& environment = device.at("environment");
    table.add({cell(device, "device"), cell(environment, "model"), format_bytes(number_at(device, "memory_bytes")),
               cell(device, "queued"), cell(device, "running"), cell(device, "tuning"), cell(device, "awaiting_search"),
               cell(environment, "libraries")});
  }
  table.print();
  return kAllDone;
}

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

int show_kernels(const CommonOptions& common) {
  const json::array families = Client::connect(common.socket).ask({{"command", "kernels"}}).at("families").as_array();
  if (common.json) return print_json_lines(families), kAllDone;
  Table table({"DEVICE", "FAMILY", "ORIGIN", "WHAT IT DOES"});
  for (const json::value& family : families) {
    table.add({cell(family, "device"), cell(family, "family"), cell(family, "origin"), cell(family, "summary")});
  }
  table.print();
  return kAllDone;
}

int stop_daemon(const CommonOptions& common) {
  auto client = Client::connect_if_running(common.socket);
  if (client) {
    client->ask({{"command", "stop"}});
    client->await_close();
  }
  if (common.json) return print_json_lines({json::object{{"stopped", client.has_value()}}}), kAllDone;
  fmt::print("{}\n", client ? "The daemon has stopped." : "No daemon was running.");
  return kAllDone;
}

}  // namespace fkq
