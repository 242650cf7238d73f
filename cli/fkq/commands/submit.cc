// `fkq submit`: keeps a window of jobs with the daemon, and reports their results in order.
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <deque>

#include <boost/unordered/unordered_flat_map.hpp>
#include <fmt/format.h>

#include "cli/fkq/commands/job_flags.h"
#include "cli/fkq/commands/residents.h"
#include "cli/fkq/jobs/job_list.h"
#include "cli/fkq/jobs/review.h"
#include "cli/fkq/output/table.h"
#include "daemon/system/interruption.h"
#include "kernels/base/fields.h"

namespace fkq {
namespace {

/// What jobs hold in this process until they are answered.
struct Load {
  std::int64_t jobs = 0;
  std::int64_t files = 0;
  std::int64_t output_bytes = 0;
  std::int64_t text_bytes = 0;

  void add(const Load& other, std::int64_t times) {
    jobs += times * other.jobs;
    files += times * other.files;
    output_bytes += times * other.output_bytes;
    text_bytes += times * other.text_bytes;
  }

  /// Whether `times` as much would fill the window.
  [[nodiscard]] bool is_full(std::int64_t times) const {
    constexpr std::int64_t kMostJobs = 256;
    constexpr std::int64_t kMostOutputBytes = std::int64_t{2} << 30;
    constexpr std::int64_t kMostTextBytes = 1 << 20;
    // The rest is for the next job's files, and for drafts.
    static const std::int64_t kMostFiles = std::min<std::int64_t>(384, sysconf(_SC_OPEN_MAX) / 4);
    return jobs * times >= kMostJobs || files * times >= kMostFiles || output_bytes * times >= kMostOutputBytes ||
           text_bytes * times >= kMostTextBytes;
  }
};

struct SentJob {
  /// Nothing for a job that was refused here.
  std::optional<OutgoingJob> job;
  std::string where;
  Load load;
  json::object result;

  [[nodiscard]] bool is_done() const { return job && result.at("state") == "done"; }
  [[nodiscard]] bool joins_others() const {
    return job && !job->outputs().empty() && std::ranges::all_of(job->outputs(), is_best_written_together);
  }
  void fail_with(const Failure& failure) {
    result["state"] = name_of(State::failed);
    result["error"] = to_json(failure);
  }
};

std::size_t hash_of(const TensorPath& path) { return std::hash<std::string>()(path.text()); }

/// Linux lets a process send descriptors only while its user has fewer in sockets than that process may open. So
/// waiting clients must stop short of the daemon's limit, or it could not pass their jobs on to its workers.
void halve_descriptor_limit() {
  constexpr rlim_t kEnoughForAnyJob = 256;
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = std::min(limit.rlim_cur, std::max(limit.rlim_max / 2, kEnoughForAnyJob));
  setrlimit(RLIMIT_NOFILE, &limit);
}

class Submission {
 public:
  Submission(const CommonOptions& common, const SubmitOptions& options, JobList& jobs)
      : common_(common),
        options_(options),
        jobs_(jobs),
        client_(Client::connect(common.socket)),
        progress_(jobs.size()),
        context_{[this](const TensorPath& input) { await_writer(input); },
                 [this](const std::string& name) { return form_of(name); },
                 [this](const std::string& name) {
                   drain();
                   return fetch_tensor(client_, name);
                 },
                 options.print || options.check, options.check} {
    table_.fit(jobs.longest_name());
  }

  int run() {
    // A closed pipe, like a full disk, must leave time to say what became of the jobs that were sent.
    for (const int signal : {SIGPIPE, SIGXFSZ}) std::signal(signal, SIG_IGN);
    halve_descriptor_limit();
    if (options_.detach) defer_interruptions();
    if (!common_.json && !client_.warning().empty()) remark(client_.warning());
    if (!common_.json) table_.print_headings();
    flush_output();
    progress_.show(0);
    try {
      send_all_jobs();
      drain();
      if (trouble_) throw Error(Code::bad_file, *trouble_);
      if (is_interrupted()) fail(Code::internal, "interrupted");
    } catch (const Error& error) {
      progress_.hide();
      fail(error.code(), "{}; {}", error.what(), what_is_left());
    }
    return any_failed_ ? kSomeFailed : kAllDone;
  }

 private:
  void send_all_jobs() {
    for (std::size_t sent = 0; sent < jobs_.size(); ++sent) {
      if (load_.is_full(1)) {
        // Emptying half the window lets the next jobs leave together, as a batch.
        while (load_.is_full(2)) receive();
      }
      if (trouble_ || is_interrupted()) return;
      std::optional<ListedJob> listed;
      try {
        listed = jobs_.take();
      } catch (const Error& error) {
        trouble_ = error.what();
        return;
      }
      send(*listed);
    }
  }

  [[nodiscard]] std::string what_is_left() const {
    std::string text = fmt::format("{} of {} job(s) have no result", jobs_.size() - succeeded_.size(), jobs_.size());
    if (!unprinted_ids_.empty()) text += fmt::format("; also queued, as ids: {}", fmt::join(unprinted_ids_, " "));
    if (options_.detach) text += "; `fkq queue` and `fkq results` list those that the daemon has";
    return text;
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
  void await_writer(const TensorPath& input) {
    const auto writer = writers_.find(hash_of({resolved(input.file), input.name}));
    if (writer == writers_.end()) return;
    if (options_.detach)
      fail(Code::bad_file, "{} is written by an earlier job, but a detached job's output appears only with `fkq wait`",
           input.text());
    while (succeeded_.size() <= writer->second) receive();
    if (!succeeded_[writer->second])
      fail(Code::bad_file, "{} was to be written by an earlier job, which failed", input.text());
  }

  /// Even a job that is refused counts as the writer of its outputs, so that their readers fail too.
  void note_writer(const ListedJob& listed) {
    for (const TensorPath& output : output_files(listed.entry.job, listed.folder)) {
      const std::size_t number = succeeded_.size() + window_.size();
      writers_[hash_of(output)] = number;
      // A reader need not name the only tensor of a file.
      writers_[hash_of({output.file, ""})] = number;
    }
  }

  void send(const ListedJob& listed) {
    std::optional<OutgoingJob> job;
    std::optional<Failure> failure = listed.entry.failure;
    try {
      if (!failure) job.emplace(listed.entry.job, listed.folder, context_);
    } catch (const std::exception& error) {
      failure = Failure::of(error);
      if (failure->code == Code::no_daemon) throw;
    }
    note_writer(listed);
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
                    {"name", name_in(listed.entry.job)},
                    {"out", written},
                    {"code", name_of(failure->code)},
                    {"message", failure->message}});
    }
    const Load load{1, job ? job->held_files() : 0, job ? job->output_bytes() : 0,
                    static_cast<std::int64_t>(listed.entry.bytes)};
    load_.add(load, 1);
    window_.push_back({std::move(job), listed.where, load});
    // Its resident outputs are fetched before a later job can replace them.
    if (context_.wants_result && !written.empty()) drain();
  }

  /// Takes the next result, and those after it whose outputs are best written with its own.
  void receive() {
    std::vector<SentJob> answered;
    // If the daemon goes, the results that have come are still written and reported.
    std::exception_ptr lost_daemon;
    try {
      do {
        window_.front().result = client_.receive().line;
        load_.add(window_.front().load, -1);
        answered.push_back(std::move(window_.front()));
        window_.pop_front();
      } while (!options_.detach && !window_.empty() && answered.back().joins_others() &&
               window_.front().joins_others());
    } catch (const Error&) {
      lost_daemon = std::current_exception();
    }
    std::vector<Outputs> outputs;
    outputs.reserve(answered.size());
    for (SentJob& sent : answered) outputs.push_back(conclude(sent));
    const auto failures = write_together(outputs);
    for (std::size_t place = 0; place < answered.size(); ++place) {
      if (failures[place]) answered[place].fail_with(*failures[place]);
      review(answered[place]);
      report(answered[place]);
    }
    if (lost_daemon) std::rethrow_exception(lost_daemon);
  }

  Outputs conclude(SentJob& sent) const try {
    return sent.is_done() ? sent.job->conclude(sent.result, context_) : Outputs();
  } catch (const std::exception& error) {
    sent.fail_with(Failure::of(error));
    return {};
  }

  void review(SentJob& sent) try {
    if (!sent.is_done()) return;
    if (options_.check) {
      const json::object check = check_result(*sent.job);
      any_failed_ = any_failed_ || !check.at("passed").as_bool();
      sent.result["check"] = check;
    }
    if (options_.print && common_.json) {
      json::array parts;
      for (const StoredTensor& part : sent.job->results()) parts.push_back(values_as_json(part));
      sent.result["values"] = parts.size() == 1 ? parts[0] : parts;
    }
  } catch (const std::exception& error) {
    sent.fail_with(Failure::of(error));
  }

  void report(SentJob& sent) {
    json::object& result = sent.result;
    const bool is_queued = result.at("state") == "queued";
    succeeded_.push_back(is_queued || result.at("state") == "done");
    any_failed_ = any_failed_ || !succeeded_.back();
    if (auto* error = result.if_contains("error"); error != nullptr && !sent.where.empty())
      error->as_object()["where"] = sent.where;
    progress_.hide();
    if (!try_to_print(sent) && is_queued) unprinted_ids_.push_back(number_at<std::int64_t>(result, "id"));
    progress_.show(succeeded_.size());
  }

  bool try_to_print(const SentJob& sent) try {
    if (std::ferror(stdout) != 0) return false;
    if (common_.json) {
      print_json(sent.result);
    } else {
      table_.print(sent.result);
      if (options_.print && sent.is_done()) {
        for (const StoredTensor& part : sent.job->results()) fmt::print("{}\n", values_as_text(part));
      }
    }
    flush_output();
    return true;
  } catch (const std::exception& error) {
    trouble_ = error.what();
    return false;
  }

  const CommonOptions& common_;
  const SubmitOptions& options_;
  JobList& jobs_;
  Client client_;
  Progress progress_;
  OutgoingJob::Context context_;
  ResultTable table_;
  std::map<std::string, TensorForm> forms_;
  /// Sent and not yet answered.
  std::deque<SentJob> window_;
  Load load_;
  /// For each job that has been answered.
  std::vector<bool> succeeded_;
  /// For each output, the last job so far that names it. There may be millions, so paths are kept as hashes.
  boost::unordered_flat_map<std::size_t, std::size_t> writers_;
  /// Why no more jobs are sent.
  std::optional<std::string> trouble_;
  /// Of detached jobs, once standard output has failed.
  std::vector<std::int64_t> unprinted_ids_;
  bool any_failed_ = false;
};

}  // namespace

int submit_files(const CommonOptions& common, const SubmitOptions& options, const std::vector<std::string>& paths) {
  JobList jobs;
  for (const std::string& path : paths) {
    try {
      jobs.add_file(path);
    } catch (const Error& error) {
      remark(fmt::format("{}: {}", path, error.what()));
      return kWrongUsage;
    }
  }
  if (jobs.size() > 0) return Submission(common, options, jobs).run();
  remark(fmt::format("there are no jobs in {}", fmt::join(paths, ", ")));
  return kAllDone;
}

int submit_flags(const CommonOptions& common, const SubmitOptions& options, Op op, const JobFlags& flags) {
  JobList jobs;
  try {
    jobs.add_job(job_from_flags(op, flags));
  } catch (const Error& error) {
    remark(error.what());
    return kWrongUsage;
  }
  return Submission(common, options, jobs).run();
}

}  // namespace fkq
