#include "cli/fkq/workload/workload.h"

#include <algorithm>
#include <set>
#include <unordered_map>

#include "cli/files/job_file.h"
#include "cli/files/npz.h"
#include "cli/fkq/logs/formats.h"
#include "cli/fkq/logs/profiler.h"
#include "cli/fkq/output/table.h"
#include "cli/fkq/workload/job_shapes.h"
#include "cli/fkq/workload/size_list.h"
#include "kernels/base/names.h"
#include "kernels/problem/key.h"

namespace fkq {
namespace {

/// Days of searching. It bounds the memory that a log of ever new shapes can take.
constexpr std::size_t kMostProblemsFromLogs = 100'000;
constexpr std::size_t kMostBadJobsNamed = 10'000;
constexpr std::string_view kNeither =
    "it is neither a job file nor a log, a profiler trace, or a list of sizes under headings such as M,N,K";

void require_text(std::string_view opening) {
  if (opening.starts_with(kZipMagic) && contains(opening.substr(0, 64), {"\0", 1}))
    fail(Code::bad_file, "it is a zip archive or a workbook: unpack it, or save the sheet as CSV");
  if (opening.starts_with("\xff\xfe") || opening.starts_with("\xfe\xff"))
    fail(Code::bad_file, "it is UTF-16: save it as UTF-8");
}

/// A call that a library logs, and that it may hand to another which logs it again.
struct Echo {
  Logger inner = Logger::other;
  std::string key;
  std::string_view reason;

  auto operator<=>(const Echo&) const = default;
};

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
      const std::string_view opening = lines.opening();
      require_text(opening);
      if (is_profiler_trace(opening) || has_log_lines(opening)) return read_log_file(lines);
      const bool has_jobs = resembles_job(opening);
      if (const auto delimiter = has_jobs ? std::nullopt : find_list_delimiter(opening))
        return read_size_list(lines, name, *delimiter);
      if (!has_jobs && !lines.is_short()) return read_log_file(lines);
      read_job_file(lines, name, file.is_regular() ? std::filesystem::path(path).parent_path() : "");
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
    std::set<std::string> echoed;
    for (const auto& [echo, calls] : echoes_) {
      // With fewer calls than that, the inner library's calls are the program's own.
      std::int64_t& inner_calls = logged_calls_[{echo.inner, echo.key}];
      if (inner_calls < calls) continue;
      inner_calls -= calls;
      workload_.items[places_.at(echo.key)].calls -= static_cast<double>(calls);
      workload_.skipped[std::string(echo.reason)] += calls;
      echoed.insert(echo.key);
    }
    std::erase_if(workload_.items, [&](const WorkItem& item) { return item.calls == 0 && echoed.contains(item.key); });
    return std::move(workload_);
  }

 private:
  WorkItem& add(Job job, std::string key, double calls) {
    const auto [place, is_new] = places_.emplace(key, workload_.items.size());
    if (is_new) workload_.items.push_back({std::move(job), std::move(key)});
    WorkItem& item = workload_.items[place->second];
    item.calls += calls;
    return item;
  }

  void add_logged(const json::object& line, std::int64_t calls, Logger logger) {
    Job job = parse_job(line);
    if (job.work.problem.is_empty()) leave_out("nothing to compute");
    std::string key = key_of(job.work.problem);
    if (places_.size() >= kMostProblemsFromLogs && !places_.contains(key))
      leave_out(fmt::format("beyond the first {} problems", kMostProblemsFromLogs));
    if (logger != Logger::other) logged_calls_[{logger, key}] += calls;
    if (logger == Logger::cublas) echoes_[{Logger::cublaslt, key, "product that cuBLAS hands to cuBLASLt"}] += calls;
    if (logger == Logger::cudnn_legacy)
      echoes_[{Logger::cudnn, key, "graph that cuDNN runs for a legacy call"}] += calls;
    if (const auto echo = logger == Logger::cudnn ? key_of_echo(job.work.problem) : std::nullopt)
      echoes_[{Logger::cublaslt, *echo, "product that cuDNN runs for a convolution"}] += calls;
    add(std::move(job), std::move(key), static_cast<double>(calls));
  }

  /// Returns whether the log holds any. Fails if it is no log.
  bool read_calls(LineReader& lines) {
    Calls calls([this](const json::object& job, std::int64_t count, Logger logger) { add_logged(job, count, logger); },
                workload_.skipped);
    const bool has_zeros = lines.opening().find('\0') != std::string_view::npos;
    if (is_profiler_trace(lines.opening())) {
      read_profiler_trace(lines, calls);
    } else if (!read_log(lines, calls)) {
      fail(Code::bad_file, "{}{}", kNeither, has_zeros ? " (if it is UTF-16, save it as UTF-8)" : "");
    }
    return !calls.is_empty();
  }

  void read_log_file(LineReader& lines) {
    if (!read_calls(lines)) ++workload_.skipped["log in which no GEMM or convolution is run"];
  }

  void read_size_list(LineReader& lines, const std::string& name, char delimiter) {
    SizeList list(delimiter);
    const auto take = [&](const Cells& row, int line) {
      try {
        if (const auto given = list.job_in(row)) add_job(parse_job(*given));
      } catch (const Error& error) {
        if (error.code() == Code::bad_file) throw;
        note_bad_job(fmt::format("{}:{}: {}", name, line, error.what()));
      }
    };
    for_each_row([&] { return lines.next_piece(); }, delimiter, take);
    if (!list.ignored_headings().empty())
      workload_.notes.push_back(
          fmt::format("{}: ignored the columns {}", name, fmt::join(list.ignored_headings(), ", ")));
  }

  WorkItem& add_job(const Job& job) { return add(job, key_of(job.work.problem), job.calls); }

  /// `fkq run --summary` writes a line for each problem, and one for each kind of call that no job states.
  void add_entry(const json::value& entry, const std::filesystem::path& folder) {
    const json::value& calls = member_or_null(entry, "calls");
    if (member_or_null(entry, "taken").is_int64() && calls.is_int64() && member_or_null(entry, "job").is_null()) {
      workload_.skipped["call of a program that no job states"] += calls.get_int64();
      return;
    }
    WorkItem& item = add_job(shapes_.read(entry, folder));
    const bool has_own_times = member_or_null(entry, "timed_as").is_null();
    if (const json::value& time = member_or_null(entry, "pytorch_us"); has_own_times && time.is_number())
      item.pytorch_us = time.to_number<double>();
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
        add_entry(entry->job, folder);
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
  std::map<std::pair<Logger, std::string>, std::int64_t> logged_calls_;
  std::map<Echo, std::int64_t> echoes_;
};

}  // namespace

void Workload::print_remarks(const std::string& summary) const {
  std::ranges::for_each(notes, remark);
  for (const auto& [reason, calls] : skipped) remark(fmt::format("skipped {}: {}", calls, reason));
  if (!summary.empty()) remark(summary);
  std::ranges::for_each(bad_jobs, remark);
}

std::string Workload::why_empty() const {
  if (!bad_jobs.empty()) return "found no problem, since no job is valid";
  if (skipped.empty()) return "found no problem, since the input holds no job, call or row of sizes";
  // Lines that are no calls say least about the cause.
  const auto weight = [](const auto& reason) { return std::pair(!reason.first.starts_with("line "), reason.second); };
  return fmt::format("found no problem, since all was skipped, mostly as: {}",
                     std::ranges::max_element(skipped, {}, weight)->first);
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
  if (workload.items.empty()) throw Error(Code::bad_file, workload.why_empty());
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
