// The commands for jobs that were submitted earlier: `wait`, `queue` and `cancel`.
#include <fmt/format.h>

#include "cli/client/client.h"
#include "cli/commands/commands.h"
#include "cli/commands/result_table.h"
#include "cli/files/tensor_file.h"
#include "kernels/problem/fields.h"

namespace fkq {
namespace {

/// `note` is what `fkq submit --detach` left with the job.
void save_outputs(const json::object& result, const File& file) {
  const json::value& note = result.at("note");
  const json::value* const paths = note.is_object() ? note.get_object().if_contains("paths") : nullptr;
  if (paths == nullptr) return;
  std::vector<PendingOutput> outputs;
  for (const json::value& path : paths->as_array()) {
    const json::value& part = result.at("outputs").at(outputs.size());
    outputs.emplace_back(TensorPath{string_at(path, "file"), string_at(path, "name")})
        .write({file, number_at<std::int64_t>(part, "offset"), parse_name<DType>("dtype", string_at(part, "dtype")),
                to_shape("shape", part.at("shape"))});
  }
  for (PendingOutput& output : outputs) output.publish();
}

/// Returns whether the job's result is now with the user, be it a failure.
bool collect(Client& client, std::int64_t id, json::object& result) {
  client.send({{"command", "wait"}, {"id", id}});
  Client::Answer answer = client.receive();
  result = std::move(answer.line);
  bool is_collected = !result.emplace("id", id).second;
  try {
    if (result.at("state") == "done") save_outputs(result, answer.file);
  } catch (const std::exception& error) {
    result["state"] = name_of(State::failed);
    result["error"] =
        to_json(Failure{Code::bad_file, fmt::format("out: {}; the result is kept, so wait again", error.what())});
    is_collected = false;
  }
  for (const char* key : {"outputs", "note", "fd"}) result.erase(key);
  return is_collected;
}

}  // namespace

int wait_for_jobs(const CommonOptions& common, const std::vector<std::int64_t>& ids, bool removes) {
  Client client = Client::connect(common.socket);
  const ResultTable table;
  if (!common.json) table.print_headings();
  int status = kAllDone;
  for (const std::int64_t id : ids) {
    json::object result;
    if (collect(client, id, result) && removes) client.ask({{"command", "discard"}, {"id", id}});
    if (result.at("state") != "done") status = kSomeFailed;
    common.json ? print_json_lines(json::array(1, result)) : table.print(result);
    std::fflush(stdout);
  }
  return status;
}

int show_queue(const CommonOptions& common, std::int64_t limit) {
  const json::value answer = Client::connect(common.socket).ask({{"command", "queue"}, {"limit", limit}});
  const json::array& jobs = answer.at("jobs").as_array();
  if (common.json) return print_json_lines(jobs), kAllDone;
  if (answer.at("count") == 0) return fmt::print("No job is waiting or running.\n"), kAllDone;
  Table table({">ID", ">UID", "NAME", "STATE", "WAITS FOR", ">AGE", ">PRIORITY", "DEVICE", "PROBLEM"});
  for (const json::value& job : jobs) {
    table.add({cell(job, "id"), cell(job, "uid"), cell(job, "name"),
               cell(job, "state") + (job.at("detached").as_bool() ? ", detached" : ""), cell(job, "awaits"),
               time_cell(job, "waited_us"), cell(job, "priority"), cell(job, "device"), cell(job, "problem")});
  }
  table.print();
  if (const auto more = number_at<std::int64_t>(answer, "count") - std::ssize(jobs); more > 0)
    fmt::print("and {} more\n", more);
  return kAllDone;
}

int cancel_jobs(const CommonOptions& common, const std::vector<std::int64_t>& ids) {
  Client client = Client::connect(common.socket);
  return for_each_item(ids, [&](std::int64_t id) {
    const json::value answer = client.ask({{"command", "cancel"}, {"id", id}});
    common.json ? print_json_lines(json::array(1, answer)) : fmt::print("Job {} is cancelled.\n", id);
  });
}

}  // namespace fkq
