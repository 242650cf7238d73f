// `fkq submit`: keeps a window of jobs with the daemon, and reports their results in order.
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <deque>

#include <fmt/format.h>

#include "cli/client/client.h"
#include "cli/commands/job_flags.h"
#include "cli/commands/review.h"
#include "cli/commands/table.h"
#include "cli/files/job_file.h"

namespace fkq {
namespace {

/// Outputs wait in memory and hold descriptors, so only this much is under way at a time.
constexpr std::size_t kMostJobs = 64;
constexpr std::size_t kMostFiles = 384;
constexpr std::int64_t kMostOutputBytes = std::int64_t{2} << 30;

struct Listed {
  JobEntry entry;
  std::filesystem::path folder;
  /// Such as "jobs.jsonl:3". Empty for flags.
  std::string where;

  [[nodiscard]] json::value name() const {
    const auto* name = entry.job.is_object() ? entry.job.get_object().if_contains("name") : nullptr;
    return name != nullptr && name->is_string() ? *name : json::value();
  }
};

class Submission {
 public:
  Submission(const CommonOptions& common, const SubmitOptions& options, const std::vector<Listed>& jobs)
      : common_(common),
        options_(options),
        jobs_(jobs),
        client_(Client::connect(common.socket)),
        progress_(jobs.size()) {
    table_.fit({"00000", "", "cancelled", "cuda:0", "[000, 000, 000, 000]", "fp16", "000.00 ms", "heuristic"});
    for (const Listed& job : jobs) {
      if (const json::value name = job.name(); name.is_string())
        table_.fit({"", std::string(name.get_string().subview(0, 40))});
    }
  }

  int run() try {
    if (!common_.json) table_.print_headings();
    progress_.show(0);
    for (const Listed& job : jobs_) {
      if (is_full(1)) {
        // Emptying half the window lets the next jobs leave together, as a batch.
        while (is_full(2)) receive();
      }
      send(job);
    }
    while (!window_.empty()) receive();
    return any_failed_ ? kSomeFailed : kAllDone;
  } catch (const Error& error) {
    fail(error.code(), "{}; {} of {} job(s) have no result", error.what(), jobs_.size() - succeeded_.size(),
         jobs_.size());
  }

 private:
  [[nodiscard]] bool is_full(int times) const {
    std::size_t files = 0;
    std::int64_t bytes = 0;
    for (const auto& job : window_) {
      if (!job) continue;
      files += job->files().size() + job->job().work.destinations.size();
      if (!job->job().work.destinations.empty()) bytes += job->job().work.problem.out.bytes();
    }
    return window_.size() * times >= kMostJobs || files * times >= kMostFiles || bytes * times >= kMostOutputBytes;
  }

  /// A job may read what an earlier one writes.
  void await_writers(const std::filesystem::path& file) {
    const auto writer = writers_.find(resolved(file));
    if (writer == writers_.end()) return;
    while (succeeded_.size() <= writer->second) receive();
    if (!succeeded_[writer->second]) {
      fail(Code::bad_file, "{} was to be written by an earlier job, which failed", file.string());
    }
  }

  void send(const Listed& listed) {
    std::optional<OutgoingJob> job;
    std::optional<Failure> failure = listed.entry.failure;
    try {
      if (!failure)
        job.emplace(listed.entry.job, listed.folder, options_.print || options_.check,
                    [&](const auto& file) { await_writers(file); });
    } catch (const std::exception& error) {
      failure = Failure::of(error);
    }
    if (job) {
      client_.send(job->request(), job->files());
    } else {
      // The daemon gives even this job an id and a row of history.
      client_.send({{"command", "refused"},
                    {"name", listed.name()},
                    {"code", name_of(failure->code)},
                    {"message", failure->message}});
    }
    for (const auto& file : output_files(listed.entry.job, listed.folder))
      writers_[file] = succeeded_.size() + window_.size();
    window_.push_back(std::move(job));
  }

  void receive() {
    json::object result = client_.receive();
    std::optional<OutgoingJob> job = std::move(window_.front());
    window_.pop_front();
    const Listed& listed = jobs_[succeeded_.size()];
    if (job && result.at("state") == "done") conclude(*job, result);
    succeeded_.push_back(result.at("state") == "done");
    any_failed_ = any_failed_ || !succeeded_.back();
    if (auto* error = result.if_contains("error"); error != nullptr && !listed.where.empty())
      error->as_object()["where"] = listed.where;

    progress_.hide();
    common_.json ? print_json_lines(json::array(1, result)) : print_for_people(result, job);
    std::fflush(stdout);
    progress_.show(succeeded_.size());
  }

  void conclude(OutgoingJob& job, json::object& result) {
    try {
      job.save_outputs();
      if (options_.check) {
        const json::object check = check_result(job);
        any_failed_ = any_failed_ || !check.at("passed").as_bool();
        result["check"] = check;
      }
      if (options_.print && common_.json) {
        json::array parts;
        for (const StoredTensor& part : job.results()) parts.push_back(values_as_json(part));
        result["values"] = parts.size() == 1 ? parts[0] : parts;
      }
    } catch (const std::exception& error) {
      result["state"] = name_of(State::failed);
      result["error"] = to_json(Failure::of(error));
    }
  }

  void print_for_people(const json::value& result, const std::optional<OutgoingJob>& job) const {
    Row row = {cell(result, "id"), cell(result, "name"), cell(result, "state")};
    if (result.at("state") != "done") {
      if (const auto* error = result.as_object().if_contains("error")) {
        row.push_back((error->as_object().contains("where") ? cell(*error, "where") + ": " : "") +
                      cell(*error, "message"));
      }
      table_.print_row(row);
      return;
    }
    row.insert(row.end(), {cell(result, "device"), cell(result, "shape"), cell(result, "dtype"),
                           time_cell(result, "device_us"), cell(result, "source"), cell(result, "choice")});
    table_.print_row(row);
    if (const auto* check = result.as_object().if_contains("check")) {
      fmt::print("check {}: {} of {} outputs compared with float64, largest error {:.3g}\n",
                 check->at("passed").as_bool() ? "passed" : fmt::format("FAILED with {} wrong", cell(*check, "wrong")),
                 cell(*check, "compared"), cell(*check, "outputs"), number_at(*check, "largest_error"));
    }
    if (!options_.print || !job) return;
    for (const StoredTensor& part : job->results()) fmt::print("{}\n", values_as_text(part));
  }

  const CommonOptions& common_;
  const SubmitOptions& options_;
  const std::vector<Listed>& jobs_;
  Client client_;
  Progress progress_;
  Table table_{{">ID", "NAME", "STATE", "DEVICE", "SHAPE", "DTYPE", ">TIME", "SOURCE", "PLAN"}};
  /// Sent and not yet answered. Empty for a job that was refused here.
  std::deque<std::optional<OutgoingJob>> window_;
  /// For each job that has been answered.
  std::vector<bool> succeeded_;
  /// For each output file, the last job so far that names it.
  std::map<std::filesystem::path, std::size_t> writers_;
  bool any_failed_ = false;
};

std::vector<Listed> list_jobs(const std::string& path) {
  const bool is_input = path == "-";
  const File file(is_input ? dup(STDIN_FILENO) : open(path.c_str(), O_RDONLY | O_CLOEXEC), Code::bad_file,
                  "cannot open it");
  // A pipe has no folder of its own.
  const std::filesystem::path folder = is_input || !file.is_regular() ? "" : std::filesystem::path(path).parent_path();
  std::vector<Listed> jobs;
  for (JobEntry& entry : read_jobs(file.read_rest())) {
    std::string where = fmt::format("{}:{}", is_input ? "stdin" : path, entry.line);
    jobs.push_back({std::move(entry), folder, std::move(where)});
  }
  return jobs;
}

}  // namespace

int submit_files(const CommonOptions& common, const SubmitOptions& options, const std::vector<std::string>& paths) {
  std::vector<Listed> jobs;
  for (const std::string& path : paths) {
    try {
      std::ranges::move(list_jobs(path), std::back_inserter(jobs));
    } catch (const Error& error) {
      fmt::print(stderr, "fkq: {}: {}\n", path, printable(error.what()));
      return kWrongUsage;
    }
  }
  if (jobs.empty()) return fmt::print(stderr, "fkq: there are no jobs in {}\n", fmt::join(paths, ", ")), kAllDone;
  return Submission(common, options, jobs).run();
}

int submit_flags(const CommonOptions& common, const SubmitOptions& options, Op op, const JobFlags& flags) {
  std::vector<Listed> jobs(1);
  try {
    jobs[0].entry.job = job_from_flags(op, flags);
  } catch (const Error& error) {
    fmt::print(stderr, "fkq: {}\n", printable(error.what()));
    return kWrongUsage;
  }
  return Submission(common, options, jobs).run();
}

}  // namespace fkq
