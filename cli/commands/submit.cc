// `fkq submit`: keeps a window of jobs with the daemon, and reports their results in order.
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <deque>

#include <fmt/format.h>

#include "cli/commands/job_flags.h"
#include "cli/commands/residents.h"
#include "cli/commands/result_table.h"
#include "cli/commands/review.h"
#include "cli/files/job_file.h"
#include "kernels/problem/fields.h"

namespace fkq {
namespace {

/// Outputs wait in memory and hold descriptors, so only this much is under way at a time.
constexpr std::size_t kMostJobs = 256;
constexpr std::int64_t kMostFiles = 384;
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
        progress_(jobs.size()),
        context_{[this](const auto& file) { await_writers(file); },
                 [this](const std::string& name) { return form_of(name); },
                 [this](const std::string& name) { return drain(), fetch_tensor(client_, name); },
                 options.print || options.check, options.check} {
    for (const Listed& job : jobs) {
      if (const json::value name = job.name(); name.is_string()) table_.fit(std::string(name.get_string()));
    }
  }

  int run() try {
    if (!common_.json && !client_.warning().empty()) fmt::print(stderr, "fkq: {}\n", printable(client_.warning()));
    if (!common_.json) table_.print_headings();
    progress_.show(0);
    for (const Listed& job : jobs_) {
      if (is_full(1)) {
        // Emptying half the window lets the next jobs leave together, as a batch.
        while (is_full(2)) receive();
      }
      send(job);
    }
    drain();
    return any_failed_ ? kSomeFailed : kAllDone;
  } catch (const Error& error) {
    fail(error.code(), "{}; {} of {} job(s) have no result", error.what(), jobs_.size() - succeeded_.size(),
         jobs_.size());
  }

 private:
  [[nodiscard]] bool is_full(int times) const {
    return window_.size() * times >= kMostJobs || window_files_ * times >= kMostFiles ||
           window_bytes_ * times >= kMostOutputBytes;
  }

  void count(const std::optional<OutgoingJob>& job, std::int64_t sign) {
    if (!job) return;
    window_files_ += sign * (std::ssize(job->files()) + std::ssize(job->output_paths()));
    window_bytes_ += sign * job->output_bytes();
  }

  void drain() {
    while (!window_.empty()) receive();
  }

  /// Asking empties the window, so the answer is kept until one of our jobs writes the name.
  TensorForm form_of(const std::string& name) {
    if (options_.detach) refuse("a detached job cannot use @{}: resident tensors do not outlast the daemon", name);
    if (!forms_.contains(name)) {
      drain();
      forms_.emplace(name, form_in(client_.ask({{"command", "tensor_describe"}, {"name", name}})));
    }
    return forms_.at(name);
  }

  /// A job may read what an earlier one writes.
  void await_writers(const std::filesystem::path& file) {
    const auto writer = writers_.find(resolved(file));
    if (writer == writers_.end()) return;
    if (options_.detach)
      fail(Code::bad_file, "{} is written by an earlier job, but a detached job's output appears only with `fkq wait`",
           file.string());
    while (succeeded_.size() <= writer->second) receive();
    if (!succeeded_[writer->second]) {
      fail(Code::bad_file, "{} was to be written by an earlier job, which failed", file.string());
    }
  }

  void send(const Listed& listed) {
    std::optional<OutgoingJob> job;
    std::optional<Failure> failure = listed.entry.failure;
    try {
      if (!failure) job.emplace(listed.entry.job, listed.folder, context_);
    } catch (const std::exception& error) {
      failure = Failure::of(error);
      if (failure->code == Code::no_daemon) throw;
    }
    json::array written;
    for (const std::string& name : resident_names(listed.entry.job).outputs) {
      forms_.erase(name);
      if (!options_.detach) written.emplace_back('@' + name);
    }
    if (job && options_.detach) {
      client_.send(
          {{"command", "detach"}, {"job", job->request()}, {"note", json::object{{"paths", job->output_paths()}}}},
          job->files());
    } else if (job) {
      client_.send(job->request(), job->files());
    } else {
      // The daemon gives even this job an id and a row of history.
      client_.send({{"command", "refused"},
                    {"name", listed.name()},
                    {"out", written},
                    {"code", name_of(failure->code)},
                    {"message", failure->message}});
    }
    for (const auto& file : output_files(listed.entry.job, listed.folder))
      writers_[file] = succeeded_.size() + window_.size();
    count(window_.emplace_back(std::move(job)), 1);
    // Its resident outputs are fetched before a later job can replace them.
    if (context_.wants_result && !written.empty()) drain();
  }

  void receive() {
    json::object result = client_.receive().line;
    std::optional<OutgoingJob> job = std::move(window_.front());
    window_.pop_front();
    count(job, -1);
    const Listed& listed = jobs_[succeeded_.size()];
    if (job && result.at("state") == "done") conclude(*job, result);
    succeeded_.push_back(result.at("state") == "done" || result.at("state") == "queued");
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
      job.conclude(result, context_);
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
    table_.print(result);
    if (!options_.print || !job || result.at("state") != "done") return;
    for (const StoredTensor& part : job->results()) fmt::print("{}\n", values_as_text(part));
  }

  const CommonOptions& common_;
  const SubmitOptions& options_;
  const std::vector<Listed>& jobs_;
  Client client_;
  Progress progress_;
  OutgoingJob::Context context_;
  ResultTable table_;
  std::map<std::string, TensorForm> forms_;
  /// Sent and not yet answered. Empty for a job that was refused here.
  std::deque<std::optional<OutgoingJob>> window_;
  std::int64_t window_files_ = 0;
  std::int64_t window_bytes_ = 0;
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
