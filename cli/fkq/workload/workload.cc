#include "cli/fkq/workload/workload.h"

#include <algorithm>
#include <unordered_map>

#include "cli/files/job_file.h"
#include "cli/fkq/logs/formats.h"
#include "cli/fkq/output/table.h"
#include "cli/fkq/workload/job_shapes.h"
#include "kernels/base/names.h"
#include "kernels/problem/key.h"

namespace fkq {
namespace {

/// Days of searching. It bounds the memory that a log of ever new shapes can take.
constexpr std::size_t kMostProblemsFromLogs = 100'000;
constexpr std::size_t kMostBadJobsNamed = 10'000;
constexpr std::string_view kNeither =
    "it is neither a job file nor a log of cuBLASLt, cuDNN, TunableOp, MIOpen or FasterTransformer";

/// cuDNN may hand a convolution with 1x1 filters to cuBLASLt, which logs it as this product.
std::optional<std::string> key_of_echo(const Problem& conv) {
  if (conv.op != Op::conv || conv.groups > 1 || conv.depth() != conv.a().size(1)) return std::nullopt;
  const std::int64_t channels = conv.depth();
  const std::int64_t pixels = product(conv.a().shape) / channels;
  const std::int64_t images = conv.out.size(0);
  const std::int64_t filters = conv.out.size(1);
  if (pixels * filters != product(conv.out.shape)) return std::nullopt;
  json::object gemm = {{"op", "gemm"}, {"dtype", name_of(conv.a().dtype)}, {"allow_tf32", conv.allow_tf32}};
  if (conv.a().runs_along(1)) {
    gemm["a"] = {pixels, channels};
    gemm["b"] = {filters, channels};
    gemm["trans_b"] = true;
  } else if (images == 1) {
    gemm["a"] = {filters, channels};
    gemm["b"] = {channels, pixels};
  } else {
    gemm["a"] = {1, filters, channels};
    gemm["b"] = {images, channels, pixels / images};
  }
  return key_of(parse_job(gemm).work.problem);
}

class WorkloadReader {
 public:
  explicit WorkloadReader(const FindResident& find_resident) : shapes_(find_resident) {}

  void read(const std::string& path) {
    const std::string name = path == "-" ? "stdin" : path;
    try {
      const File file = File::open_input(path);
      LineReader lines(file);
      if ((lines.is_short() || resembles_job(lines.opening())) && !has_log_lines(lines.opening())) {
        read_job_file(lines, name, file.is_regular() ? std::filesystem::path(path).parent_path() : "");
      } else if (!read_calls(lines)) {
        ++workload_.skipped["log in which no GEMM or convolution is run"];
      }
    } catch (const Error& error) {
      fail(error.code(), "{}: {}", name, error.what());
    }
  }

  void read_if_usable(const std::string& path) try {
    LineReader lines(File::open_input(path));
    if (!lines.opening().empty()) read_calls(lines);
  } catch (const Error& /*error*/) {
    ++workload_.skipped["log of a process in which no call could be read"];
  }

  Workload finish() {
    for (const auto& [key, calls] : echoes_) {
      // With fewer calls than that, the product is the program's own.
      if (cublaslt_calls_[key] < calls) continue;
      workload_.items[places_.at(key)].calls -= static_cast<double>(calls);
      workload_.skipped["product that cuDNN runs for a convolution"] += calls;
    }
    std::erase_if(workload_.items, [&](const WorkItem& item) { return item.calls == 0 && echoes_.contains(item.key); });
    return std::move(workload_);
  }

 private:
  void add(Job job, std::string key, double calls) {
    const auto [place, is_new] = places_.emplace(key, workload_.items.size());
    if (is_new) workload_.items.push_back({std::move(job), std::move(key)});
    workload_.items[place->second].calls += calls;
  }

  void add_logged(const json::object& line, std::int64_t calls, Logger logger) {
    Job job = parse_job(line);
    if (job.work.problem.is_empty()) leave_out("nothing to compute");
    std::string key = key_of(job.work.problem);
    if (places_.size() >= kMostProblemsFromLogs && !places_.contains(key))
      leave_out(fmt::format("beyond the first {} problems", kMostProblemsFromLogs));
    if (logger == Logger::cublaslt) cublaslt_calls_[key] += calls;
    if (const auto echo = logger == Logger::cudnn ? key_of_echo(job.work.problem) : std::nullopt)
      echoes_[*echo] += calls;
    add(std::move(job), std::move(key), static_cast<double>(calls));
  }

  /// Returns whether the log holds any. Fails if it is no log.
  bool read_calls(LineReader& lines) {
    Calls calls([this](const json::object& job, std::int64_t count, Logger logger) { add_logged(job, count, logger); },
                workload_.skipped);
    const bool has_zeros = lines.opening().find('\0') != std::string_view::npos;
    if (!read_log(lines, calls))
      fail(Code::bad_file, "{}{}", kNeither, has_zeros ? " (if it is UTF-16, save it as UTF-8)" : "");
    return !calls.is_empty();
  }

  static std::optional<JobEntry> next_entry(JobReader& reader) try {
    return reader.next();
  } catch (const Error& error) {
    fail(Code::bad_file, "{} ({})", kNeither, error.what());
  }

  void read_job_file(LineReader& lines, const std::string& name, const std::filesystem::path& folder) {
    JobReader reader([&] { return lines.next_piece(); });
    bool has_entries = false;
    while (const auto entry = next_entry(reader)) {
      has_entries = true;
      try {
        if (entry->failure) throw Error(entry->failure->code, entry->failure->message);
        const Job job = shapes_.read(entry->job, folder);
        add(job, key_of(job.work.problem), job.calls);
      } catch (const std::exception& error) {
        if (as_error(error).code() == Code::no_daemon) throw;
        note_bad_job(fmt::format("{}:{}: {}", name, entry->line, error.what()));
      }
    }
    // Prose and tables have lines that happen to be JSON, such as a number.
    if (has_entries && !reader.has_objects()) fail(Code::bad_file, "{}", kNeither);
  }

  void note_bad_job(std::string message) {
    if (workload_.bad_jobs.size() < kMostBadJobsNamed) {
      workload_.bad_jobs.push_back(std::move(message));
    } else {
      ++workload_.skipped["further bad job"];
    }
  }

  JobShapes shapes_;
  Workload workload_;
  std::unordered_map<std::string, std::size_t> places_;
  /// By key.
  std::unordered_map<std::string, std::int64_t> cublaslt_calls_;
  /// The calls of cuDNN's convolutions, by `key_of_echo`.
  std::unordered_map<std::string, std::int64_t> echoes_;
};

}  // namespace

void Workload::print_remarks() const {
  std::ranges::for_each(bad_jobs, remark);
  for (const auto& [reason, calls] : skipped) remark(fmt::format("skipped {}: {}", calls, reason));
}

Workload read_workload(const std::vector<std::string>& paths, const FindResident& find_resident,
                       const std::vector<std::string>& collected) {
  WorkloadReader reader(find_resident);
  for (const std::string& path : paths) reader.read(path);
  for (const std::string& path : collected) reader.read_if_usable(path);
  return reader.finish();
}

std::optional<Weights> read_weights(const std::vector<std::string>& paths) {
  if (paths.empty()) return std::nullopt;
  const Workload workload = read_workload(paths);
  if (!workload.bad_jobs.empty()) throw Error(Code::bad_file, workload.bad_jobs.front());
  workload.print_remarks();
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

std::vector<WorkItem> shard_of(std::vector<WorkItem> items, std::size_t index, std::size_t count) {
  std::ranges::sort(items, std::greater<>(), [](const WorkItem& item) {
    const Problem& problem = item.job.work.problem;
    const double terms = static_cast<double>(product(problem.out.shape)) * static_cast<double>(problem.depth());
    return std::pair<double, std::string_view>(terms, item.key);
  });
  std::vector<WorkItem> shard;
  for (std::size_t place = index; place < items.size(); place += count) shard.push_back(std::move(items[place]));
  return shard;
}

}  // namespace fkq
