#include "cli/fkq/run/summary.h"

#include <algorithm>
#include <map>

#include "cli/files/draft.h"
#include "cli/fkq/output/table.h"
#include "kernels/job/job.h"

namespace fkq {
namespace {

constexpr std::size_t kMostReasonsShown = 3;
constexpr std::size_t kMostFaultsShown = 2;
constexpr double kMicrosecondsPerSecond = 1e6;

/// Only a process that left calls has a say in the reason, and the largest difference stands.
void merge(Tally::Entry& sum, Tally::Entry entry) {
  json::object& facts = entry.description;
  facts.erase("model");
  if (entry.taken >= entry.calls) facts.erase("reason");
  if (entry.taken < entry.calls) facts.emplace("reason", "its first calls came before its plan was ready");
  if (facts.contains("difference") && sum.description.contains("difference") &&
      number_at(facts, "difference") < number_at(sum.description, "difference")) {
    facts.erase("difference");
    facts.erase("largest_value");
  }
  for (const auto& fact : facts) sum.description[fact.key()] = fact.value();
  sum.calls += entry.calls;
  sum.taken += entry.taken;
}

std::string name_of_problem(const json::object& facts) {
  return fmt::format("{} ({})", describe(parse_job(facts.at("job")).work.problem), string_at(facts, "key"));
}

double relative_difference(const json::object& facts) {
  const double difference = number_at(facts, "difference");
  return difference == 0 ? 0 : difference / number_at(facts, "largest_value");
}

std::string saving_in_words(double microseconds, std::string_view where) {
  return fmt::format("{} {} {}", microseconds < 0 ? "lost" : "saved", format_time(std::abs(microseconds)), where);
}

}  // namespace

RunSummary::RunSummary(const std::vector<Tally::Entry>& entries, double overhead_seconds)
    : overhead_seconds_(overhead_seconds) {
  std::map<std::string, Tally::Entry> merged;
  for (const Tally::Entry& entry : entries) {
    const json::object& facts = entry.description;
    if (facts.contains("remark")) {
      has_met_pytorch_ = true;
      remarks_.insert(string_at(facts, "remark"));
    }
    if (entry.calls == 0) continue;
    const bool is_stated = facts.contains("key");
    merge(merged[is_stated ? string_at(facts, "key") : string_at(facts, "op") + string_at(facts, "reason")], entry);
    if (entry.taken == 0 || !facts.contains("fkq_us")) continue;
    const auto saved = [&](const char* before, const char* after) {
      return static_cast<double>(entry.taken) * (number_at(facts, before) - number_at(facts, after));
    };
    device_saved_us_ = device_saved_us_.value_or(0) + saved("pytorch_us", "fkq_us");
    host_saved_us_ += saved("pytorch_host_us", "fkq_host_us");
  }
  remarks_.erase("");
  for (auto& [name, problem] : merged) problems_.push_back(std::move(problem));
  std::ranges::stable_sort(problems_, std::greater<>(), &Tally::Entry::calls);
}

void RunSummary::print_gains() const {
  std::int64_t calls = 0;
  std::int64_t taken = 0;
  for (const Tally::Entry& problem : problems_) {
    calls += problem.calls;
    taken += problem.taken;
  }
  const auto taken_problems = std::ranges::count_if(problems_, [](const Tally::Entry& one) { return one.taken > 0; });
  remark(fmt::format("took {} of {}, in {} of {}", taken, counted(calls, "call"), taken_problems,
                     counted(std::ssize(problems_), "problem")));
  std::string savings = taken > 0 ? "timed nothing, so the device time saved is unknown" : "saved no device time";
  if (device_saved_us_) {
    savings = fmt::format("{} and {}, by estimate", saving_in_words(*device_saved_us_, "of device time"),
                          saving_in_words(host_saved_us_, "on the host"));
  }
  remark(fmt::format("{}; its own overhead was {}", savings, format_time(overhead_seconds_ * kMicrosecondsPerSecond)));
}

void RunSummary::print_reasons() const {
  std::map<std::string, std::int64_t> left;
  for (const auto& [facts, calls, taken] : problems_) {
    if (taken < calls) left[string_at(facts, "reason")] += calls - taken;
  }
  std::vector<std::pair<std::string, std::int64_t>> reasons(left.begin(), left.end());
  std::ranges::stable_sort(reasons, std::greater<>(), [](const auto& reason) { return reason.second; });
  std::size_t shown = 0;
  std::int64_t other_calls = 0;
  for (const auto& [reason, calls] : reasons) {
    if (shown++ < kMostReasonsShown) {
      remark(fmt::format("left {}: {}", counted(calls, "call"), reason));
    } else {
      other_calls += calls;
    }
  }
  if (other_calls > 0)
    remark(fmt::format("left {} for other reasons, which --summary lists", counted(other_calls, "call")));
}

void RunSummary::print_findings() const {
  std::size_t faults = 0;
  const json::object* worst = nullptr;
  for (const Tally::Entry& problem : problems_) {
    const json::object& facts = problem.description;
    if (facts.contains("pytorch_fault") && ++faults <= kMostFaultsShown) {
      remark(fmt::format("PyTorch's own kernel fails the check for {}: {}", name_of_problem(facts),
                         string_at(facts, "pytorch_fault")));
    }
    if (facts.contains("difference") && (worst == nullptr || relative_difference(facts) > relative_difference(*worst)))
      worst = &facts;
  }
  if (faults > kMostFaultsShown)
    remark(fmt::format("it also fails for {} more, which --summary lists", faults - kMostFaultsShown));
  if (worst == nullptr) return;
  remark(fmt::format("verified: the largest difference from PyTorch is {:.3g}, among values up to {:.3g}, in {}",
                     number_at(*worst, "difference"), number_at(*worst, "largest_value"), name_of_problem(*worst)));
}

void RunSummary::print(bool has_program_failed) const {
  for (const std::string& text : remarks_) remark(text);
  if (!has_met_pytorch_ && problems_.empty()) {
    remark("took nothing, since no process of the program imported a usable PyTorch");
    // One that failed has probably not come as far as the import, and has said why.
    if (!has_program_failed)
      remark("if one did, start its Python without -I, -E and -S, and with the PYTHONPATH that fkq sets");
    return;
  }
  print_gains();
  print_reasons();
  print_findings();
}

void RunSummary::write(const std::filesystem::path& path) const {
  FileDraft draft(path);
  for (const auto& [facts, calls, taken] : problems_) {
    json::object line = facts;
    line["calls"] = calls;
    line["taken"] = taken;
    draft.append(to_text(line) + '\n');
  }
  draft.finish();
  draft.replace_target();
}

}  // namespace fkq
