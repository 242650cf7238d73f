// Searching a workload's problems. The daemon stores each choice as it is made and searches no problem twice, so a run
// that was interrupted needs no state of its own to resume.
#include <unistd.h>

#include <chrono>

#include "cli/fkq/workload/workload.h"
#include "kernels/base/fields.h"

namespace fkq {
namespace {

constexpr std::size_t kMostWeightsInCommand = 1000;

/// A bar on a terminal. Elsewhere, as in a batch job's log, a line for each problem that was searched.
class SearchProgress {
 public:
  explicit SearchProgress(std::size_t total) : total_(total) {}
  SearchProgress(const SearchProgress&) = delete;
  SearchProgress& operator=(const SearchProgress&) = delete;
  ~SearchProgress() {
    if (is_terminal_) std::fputs("\r\033[K", stderr);
  }

  void begin(const Problem& problem) {
    began_ = Clock::now();
    if (!is_terminal_) return;
    constexpr std::size_t kWidth = 20;
    const std::string line = fmt::format("[{:<{}}] {}/{}{}  {}", std::string(done_ * kWidth / total_, '#'), kWidth,
                                         done_, total_, time_left(), describe(problem));
    // A line that wraps could not be drawn over.
    fmt::print(stderr, "\r\033[K{:.79}", line);
  }

  void end(const Problem& problem, bool was_searched) {
    ++done_;
    if (!was_searched) return;
    ++searches_;
    searching_ += Clock::now() - began_;
    if (!is_terminal_) fmt::print(stderr, "[{}/{}] searched {}{}\n", done_, total_, describe(problem), time_left());
  }

 private:
  using Clock = std::chrono::steady_clock;

  [[nodiscard]] std::string time_left() const {
    if (searches_ == 0 || done_ == total_) return "";
    const double seconds = searching_.count() / searches_ * static_cast<double>(total_ - done_);
    return seconds < 100 ? fmt::format(", {:.0f} s left", seconds) : fmt::format(", {:.0f} min left", seconds / 60);
  }

  std::size_t total_;
  bool is_terminal_ = isatty(STDERR_FILENO) != 0;
  std::size_t done_ = 0;
  int searches_ = 0;
  Clock::time_point began_;
  std::chrono::duration<double> searching_{};
};

json::object request_for(const WorkItem& item, Tune effort) {
  json::object request = parse_json(item.job.line).as_object();
  request.insert({{"tune", name_of(effort)}, {"name", "fkq tune"}});
  if (!item.job.device.empty()) request["device"] = item.job.device;
  return request;
}

/// Keeps one problem under way for each device, so that all search and no job waits to disturb a measurement.
std::vector<Result> run_all(Client& client, const std::vector<WorkItem>& items, Tune effort, std::size_t devices) {
  std::vector<Result> results;
  SearchProgress progress(items.size());
  try {
    for (std::size_t sent = 0; results.size() < items.size();) {
      for (; sent < std::min(items.size(), results.size() + devices); ++sent)
        client.send(request_for(items[sent], effort));
      const Problem& problem = items[results.size()].job.work.problem;
      progress.begin(problem);
      const Result& result = results.emplace_back(result_from_json(client.receive().line));
      progress.end(problem, result.source == Origin::searched);
    }
  } catch (const Error& error) {
    fail(error.code(), "{} after {} of {} problems; the same command resumes there", error.what(), results.size(),
         items.size());
  }
  return results;
}

/// All users share the stored calls, so the daemon takes only an administrator's.
void store_weights(Client& client, const std::map<std::string, double>& weights) try {
  for (auto next = weights.begin(); next != weights.end();) {
    json::object calls;
    for (; next != weights.end() && calls.size() < kMostWeightsInCommand; ++next) calls[next->first] = next->second;
    client.ask({{"command", "weigh"}, {"calls", calls}});
  }
} catch (const Error& error) {
  if (error.code() != Code::denied) throw;
}

json::object record_of(Client& client, const Result& result, const json::array& devices) {
  const json::object answer = client.ask({{"command", "tunings"}, {"key", result.key}});
  for (const json::value& record : answer.at("tunings").as_array()) {
    for (const json::value& device : devices) {
      if (string_at(device, "device") == result.device && device.at("environment") == record.at("environment"))
        return record.as_object();
    }
  }
  return {};
}

}  // namespace

std::vector<SearchOutcome> search_problems(Client& client, const std::vector<WorkItem>& items, Tune effort) {
  const json::array devices = client.ask({{"command", "status"}}).at("devices").as_array();
  const std::vector<Result> results = run_all(client, items, effort, std::max<std::size_t>(devices.size(), 1));

  std::vector<SearchOutcome> outcomes;
  // The daemon's configuration may have changed the keys, and even made one of several.
  std::map<std::string, double> weights;
  for (const Result& result : results) {
    const double calls = items[outcomes.size()].calls;
    SearchOutcome& outcome = outcomes.emplace_back();
    if (result.state != State::done) {
      outcome.failure = result.failure.value_or(Failure{Code::internal, "its job was cancelled"});
      continue;
    }
    outcome.record = record_of(client, result, devices);
    if (outcome.record.empty()) {
      outcome.failure = {Code::not_found, "it ran, but the daemon stored no choice for it"};
      continue;
    }
    outcome.record["calls"] = calls;
    outcome.was_stored = result.source == Origin::stored || result.source == Origin::pinned;
    weights[result.key] += calls;
  }
  store_weights(client, weights);
  return outcomes;
}

}  // namespace fkq
