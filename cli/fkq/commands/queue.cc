// The commands for jobs that were submitted earlier: `wait`, `results`, `queue` and `cancel`.
#include <algorithm>
#include <set>

#include <fmt/format.h>

#include "cli/files/draft.h"
#include "cli/files/outputs.h"
#include "cli/fkq/commands/commands.h"
#include "cli/fkq/output/table.h"
#include "cli/sdk/client/client.h"
#include "kernels/base/fields.h"

namespace fkq {
namespace {

/// The outputs of so many jobs at most are written together. Each holds a descriptor until then.
constexpr std::size_t kMostCollected = 32;

/// Where `fkq submit --detach` meant a job's outputs to go, as it noted with the job.
std::vector<TensorPath> noted_paths(const json::object& result) {
  std::vector<TensorPath> paths;
  const json::value* const note = result.if_contains("note");
  if (note == nullptr || member_or_null(*note, "paths").is_null()) return paths;
  for (const json::value& path : note->at("paths").as_array())
    paths.push_back({string_at(path, "file"), string_at(path, "name")});
  return paths;
}

struct Collected {
  json::object result;
  Outputs outputs;
  /// Once it is printed, the job's result is with the user, be it a failure.
  bool is_whole = false;

  [[nodiscard]] bool joins_others() const {
    return !outputs.empty() && std::ranges::all_of(outputs, is_best_written_together, &Output::path);
  }
  void fail_to_write(const std::string& why) {
    result["state"] = name_of(State::failed);
    result["error"] = to_json(Failure{Code::bad_file, why + "; the result is kept, so wait again"});
    outputs.clear();
    is_whole = false;
  }
};

Collected collect(Client& client, std::int64_t id) {
  client.send({{"command", "wait"}, {"id", id}});
  auto [line, file] = client.receive();
  Collected job{std::move(line)};
  job.is_whole = !job.result.emplace("id", id).second;
  try {
    for (const TensorPath& path : noted_paths(job.result)) {
      const json::value& part = job.result.at("outputs").at(job.outputs.size());
      require_writable(path.file);
      job.outputs.push_back(
          {path,
           {file, number_at<std::int64_t>(part, "offset"), parse_name<DType>("dtype", string_at(part, "dtype")),
            to_shape("shape", part.at("shape"))}});
    }
  } catch (const std::exception& error) {
    job.fail_to_write("out: " + Failure::of(error).message);
  }
  for (const char* key : {"outputs", "note", "fd"}) job.result.erase(key);
  return job;
}

/// Waits for the first of `ids`, and those after it whose outputs are best written with its own, and writes them.
std::vector<Collected> collect_some(Client& client, std::span<const std::int64_t> ids) {
  std::vector<Collected> jobs = {collect(client, ids.front())};
  while (jobs.size() < std::min(ids.size(), kMostCollected) && jobs.back().joins_others())
    jobs.push_back(collect(client, ids[jobs.size()]));
  std::vector<Outputs> outputs(jobs.size());
  std::ranges::transform(jobs, outputs.begin(), &Collected::outputs);
  const auto failures = write_together(outputs);
  for (std::size_t place = 0; place < jobs.size(); ++place) {
    if (failures[place]) jobs[place].fail_to_write(failures[place]->message);
  }
  return jobs;
}

/// With `out` in place of the daemon's `note`.
json::object as_listed(json::object result) {
  json::array out;
  for (const TensorPath& path : noted_paths(result)) out.emplace_back(path.text());
  result.erase("note");
  result["out"] = out;
  return result;
}

Row kept_row(const json::value& result) {
  std::vector<std::string_view> paths;
  for (const json::value& path : result.at("out").as_array()) paths.emplace_back(path.as_string());
  const bool has_size = result.as_object().contains("bytes");
  return {cell(result, "id"),      cell(result, "name"),
          cell(result, "state"),   has_size ? format_bytes(number_at(result, "bytes")) : "-",
          cell(result, "problem"), paths.empty() ? "-" : fmt::to_string(fmt::join(paths, ", "))};
}

}  // namespace

int wait_for_jobs(const CommonOptions& common, const std::vector<std::int64_t>& ids, bool removes) {
  Client client = Client::connect(common.socket);
  const ResultTable table;
  if (!common.json) table.print_headings();
  int status = kAllDone;
  for (std::span<const std::int64_t> left = ids; !left.empty();) {
    const std::vector<Collected> jobs = collect_some(client, left);
    left = left.subspan(jobs.size());
    std::set<std::int64_t> delivered;
    for (const Collected& job : jobs) {
      if (job.result.at("state") != "done") status = kSomeFailed;
      if (common.json) {
        print_json(job.result);
      } else {
        table.print(job.result);
      }
      if (job.is_whole) delivered.insert(number_at<std::int64_t>(job.result, "id"));
    }
    flush_output();
    if (!removes) continue;
    for (const std::int64_t id : delivered) client.ask({{"command", "discard"}, {"id", id}});
  }
  return status;
}

void list_results(const CommonOptions& common) {
  Client client = Client::connect(common.socket);
  Table table({">ID", "NAME", "STATE", ">SIZE", "PROBLEM", "OUT"});
  std::int64_t last_id = 0;
  for (;;) {
    json::array page = client.ask({{"command", "results"}, {"after_id", last_id}}).at("results").as_array();
    if (page.empty()) break;
    for (json::value& result : page) result = as_listed(result.as_object());
    if (common.json) {
      print_json_lines(page);
    } else {
      for (const json::value& result : page) table.add(kept_row(result));
      table.print();
    }
    last_id = number_at<std::int64_t>(page.back(), "id");
  }
  if (last_id == 0 && !common.json) fmt::print("No result of a detached job is kept.\n");
}

void show_queue(const CommonOptions& common, std::int64_t limit) {
  const json::value answer = Client::connect(common.socket).ask({{"command", "queue"}, {"limit", limit}});
  const json::array& jobs = answer.at("jobs").as_array();
  if (common.json) return print_json_lines(jobs);
  if (answer.at("count") == 0) return fmt::print("No job is waiting or running.\n");
  Table table({">ID", ">UID", "NAME", "STATE", "WAITS FOR", ">AGE", ">PRIORITY", "DEVICE", "PROBLEM"});
  for (const json::value& job : jobs) {
    table.add({cell(job, "id"), cell(job, "uid"), cell(job, "name"),
               cell(job, "state") + (job.at("detached").as_bool() ? ", detached" : ""), cell(job, "awaits"),
               time_cell(job, "waited_us"), cell(job, "priority"), cell(job, "device"), cell(job, "problem")});
  }
  table.print();
  if (const auto more = number_at<std::int64_t>(answer, "count") - std::ssize(jobs); more > 0)
    fmt::print("and {} more\n", more);
}

int cancel_jobs(const CommonOptions& common, const std::vector<std::int64_t>& ids) {
  Client client = Client::connect(common.socket);
  return for_each_item(ids, [&](std::int64_t id) {
    const json::value answer = client.ask({{"command", "cancel"}, {"id", id}});
    if (common.json) {
      print_json(answer);
    } else {
      fmt::print("Job {} is cancelled.\n", id);
    }
  });
}

}  // namespace fkq
