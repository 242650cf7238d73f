// `fkq shapes`: a job line for each distinct problem.
#include <fmt/format.h>

#include "cli/fkq/commands/tune.h"
#include "cli/fkq/output/table.h"
#include "cli/fkq/workload/logged_run.h"
#include "daemon/system/process.h"

namespace fkq {
namespace {

void print_jobs(const Workload& workload) {
  double calls = 0;
  for (const WorkItem& item : workload.items) {
    json::object job = parse_json(item.job.line).as_object();
    job["calls"] = item.calls;
    print_json_lines(json::array(1, job));
    calls += item.calls;
  }
  flush_output();
  for (const std::string& line : workload.remarks()) remark(line);
  remark(fmt::format("{} distinct problem(s) in {} call(s)", workload.items.size(), calls));
}

}  // namespace

FindResident resident_finder(const CommonOptions& common) {
  return [socket = common.socket](const std::string& name) {
    auto client = Client::connect_if_running(socket);
    if (!client) fail(Code::not_found, "no earlier job writes @{}, and no daemon is running that could hold it", name);
    return form_in(client->ask({{"command", "tensor_describe"}, {"name", name}}));
  };
}

int print_shapes(const CommonOptions& common, const std::vector<std::string>& paths,
                 const std::vector<std::string>& program) {
  Workload workload;
  int ending = 0;
  try {
    std::optional<LoggedRun> logged;
    if (!program.empty()) ending = logged.emplace().run(program);
    workload = read_workload(paths, resident_finder(common), logged ? logged->logs() : std::vector<std::string>());
  } catch (const Error& error) {
    return complain(error) == kNoDaemon ? kNoDaemon : kWrongUsage;
  }
  print_jobs(workload);
  if (!program.empty() && workload.items.empty() && workload.skipped.empty()) {
    remark(
        fmt::format("nothing was logged: {} ran no GEMM through cuBLASLt and no convolution through cuDNN 9. Did it "
                    "use the GPU, and did it pass its environment on to the processes that do?",
                    program[0]));
  }
  if (ending != 0) remark(fmt::format("{} {}, so problems may be missing", program[0], describe_exit(ending)));
  return ending == 0 && workload.bad_jobs.empty() ? kAllDone : kSomeFailed;
}

}  // namespace fkq
