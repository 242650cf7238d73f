// `fkq tune`: searches a workload's problems, and reports what that gained.
#include "cli/fkq/commands/tune.h"

#include <fmt/format.h>

#include "cli/fkq/logs/words.h"
#include "cli/fkq/output/table.h"
#include "kernels/base/fields.h"

namespace fkq {
namespace {

struct Shard {
  std::size_t index = 0;
  std::size_t count = 1;
};

/// N/N is 0/N, so that tasks may be numbered from 0 or from 1.
Shard parse_shard(const std::string& text) {
  const auto index = as_count(before_any(text, "/"));
  const auto count = as_count(after(text, "/"));
  if (!index || !count || *count == 0 || *index > *count)
    refuse("--shard is {}, but must be I/N, with N at least 1 and I from 0 to N", text);
  return {static_cast<std::size_t>(*index % *count), static_cast<std::size_t>(*count)};
}

Workload read_problems(const CommonOptions& common, const TuneOptions& options) {
  if (!options.libraries.empty() && !common.socket.empty())
    refuse("--libraries works in your private daemon, so it cannot go with --socket");
  const std::optional<Shard> shard = options.shard.empty() ? std::nullopt : std::optional(parse_shard(options.shard));
  Workload workload = read_workload(options.paths, resident_finder(common));
  for (const std::string& line : workload.remarks()) remark(line);
  if (shard) {
    const std::size_t total = workload.items.size();
    workload.items = shard_of(std::move(workload.items), shard->index, shard->count);
    remark(fmt::format("shard {} has {} of {} problem(s)", options.shard, workload.items.size(), total));
  }
  return workload;
}

/// Says on standard error how the searches went, and returns the exit status.
int summarise(const std::vector<WorkItem>& items, const std::vector<Searched>& outcomes) {
  std::map<std::string_view, int> counts;
  constexpr std::string_view kFailed = "failed";
  constexpr std::string_view kCapped = "not searched, since the daemon's max_tune forbids it";
  for (std::size_t place = 0; place < items.size(); ++place) {
    const auto& [record, failure, was_stored] = outcomes[place];
    if (failure) {
      remark(fmt::format("{}: {}", describe(items[place].job.work.problem), failure->message));
      ++counts[kFailed];
    } else if (was_stored) {
      ++counts["already done"];
    } else if (record.at("searched").as_bool()) {
      ++counts["searched"];
    } else {
      const json::value* const flag = record.at("job").as_object().if_contains("deterministic");
      ++counts[flag != nullptr && *flag == true ? "deterministic, and so never searched" : kCapped];
    }
  }
  std::vector<std::string> parts;
  parts.reserve(counts.size());
  for (const auto& [outcome, count] : counts) parts.push_back(fmt::format("{} {}", count, outcome));
  remark(fmt::format("{} problem(s): {}", items.size(), fmt::join(parts, "; ")));
  return counts.contains(kFailed) || counts.contains(kCapped) ? kSomeFailed : kAllDone;
}

int search_and_report(Client& client, std::vector<WorkItem> items, const CommonOptions& common,
                      const TuneOptions& options) {
  if (!client.warning().empty()) remark(client.warning());
  if (items.empty()) return remark(options.stale ? "no choice is stale" : "there is no problem to tune"), kAllDone;
  for (WorkItem& item : items) {
    if (!options.device.empty()) item.job.device = options.device;
  }
  const auto outcomes = search_problems(client, items, options.exhaustive ? Tune::exhaustive : Tune::now);
  const int status = summarise(items, outcomes);
  json::array records;
  for (const Searched& outcome : outcomes) {
    if (!outcome.failure) records.push_back(outcome.record);
  }
  common.json ? print_json_lines(records) : print_gains(std::move(records));
  flush_output();
  return status;
}

}  // namespace

int tune_workload(const CommonOptions& common, const TuneOptions& options) {
  Workload workload;
  std::optional<Client> client;
  try {
    workload = read_problems(common, options);
    client = options.libraries.empty() ? Client::connect(common.socket) : connect_with_libraries(options.libraries);
  } catch (const Error& error) {
    if (error.code() != Code::bad_file && error.code() != Code::invalid_job) throw;
    return complain(error), kWrongUsage;
  }
  const int status =
      search_and_report(*client, options.stale ? stale_problems(*client) : std::move(workload.items), common, options);
  if (!options.libraries.empty()) release_libraries(*client);
  return workload.bad_jobs.empty() ? status : kSomeFailed;
}

}  // namespace fkq
