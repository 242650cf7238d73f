// `fkq tunings diff`: what other libraries, or another host, do to a workload.
#include <algorithm>
#include <cmath>

#include <fmt/format.h>

#include "cli/fkq/output/table.h"
#include "cli/fkq/tunings/diff_sides.h"
#include "kernels/base/error.h"

namespace fkq {
namespace {

Measurements measure(const Side& side) {
  Measurements measurements;
  for (const auto& [key, record] : side.records) measurements.emplace(key, Measured::of(record));
  return measurements;
}

Row verdicts_on(const Change& change) {
  Row verdicts;
  for (const auto& [applies, word] : {std::pair{change.is_slower, "slower"},
                                      {change.is_faster, "faster"},
                                      {change.default_became_wrong, "default became wrong"},
                                      {change.default_is_slower, "default slower"},
                                      {change.default_was_mended, "default mended"}}) {
    if (applies) verdicts.emplace_back(word);
  }
  return verdicts;
}

class Diff {
 public:
  Diff(const Side& before, const Side& after, const DiffOptions& options)
      : before_(before),
        after_(after),
        options_(options),
        comparison_(compare(measure(before), measure(after), options.threshold_percent / 100)) {
    if (comparison_.changes.empty())
      fail(Code::not_found, "no problem was searched on both sides: {} | {}", before.title, after.title);
  }

  [[nodiscard]] std::int64_t regressions() const {
    return std::ssize(after_.failures) +
           std::ranges::count_if(comparison_.changes, [&](const Change& one) { return is_regression(one); });
  }

  void print_for_people() const {
    fmt::print("old  {}\nnew  {}\n\n", printable(before_.title), printable(after_.title));
    print_table();
    print_unmatched("old", comparison_.only_before, before_);
    print_unmatched("new", comparison_.only_after, after_);
    fmt::print("\nWeighted by calls:\n");
    print_totals("tuned", comparison_.tuned);
    print_totals("default", comparison_.defaults);
    if (regressions() > 0) return fmt::print("{}, marked with !\n", counted(regressions(), "regression"));
    fmt::print("No regression beyond {}% and the noise.\n", options_.threshold_percent);
  }

  void print_as_json() const {
    for (const Change& change : comparison_.changes) {
      print_json(json::object{{"key", change.key},
                              {"problem", change.after.problem},
                              {"calls", change.calls},
                              {"old", side_as_json(change.before)},
                              {"new", side_as_json(change.after)},
                              {"margin", change.margin},
                              {"verdicts", to_array(verdicts_on(change))},
                              {"regression", is_regression(change)}});
    }
    const auto totals = [](const Totals& sums) {
      return json::object{{"old_us", sums.before_us}, {"new_us", sums.after_us}, {"problems", sums.problems}};
    };
    print_json(json::object{{"old_environment", to_json(before_.environment)},
                            {"new_environment", to_json(after_.environment)},
                            {"tuned", totals(comparison_.tuned)},
                            {"default", totals(comparison_.defaults)},
                            {"only_old", to_array(comparison_.only_before)},
                            {"only_new", to_array(comparison_.only_after)},
                            {"regressions", regressions()}});
  }

 private:
  [[nodiscard]] bool is_regression(const Change& change) const {
    return change.is_regression(options_.counts_defaults);
  }

  static json::object side_as_json(const Measured& side) {
    json::object object = {{"time_us", *side.time_us}, {"choice", side.plan}};
    if (side.baseline.time_us) object[side.baseline.is_library ? "library_us" : "rule_us"] = *side.baseline.time_us;
    if (side.baseline.is_wrong) object["library_wrong"] = true;
    return object;
  }

  static std::string default_cell(const Baseline& baseline) {
    if (!baseline.time_us) return baseline.is_wrong ? "wrong" : "-";
    return (baseline.is_library ? "" : "*") + format_time(*baseline.time_us);
  }

  static std::string change_cell(double before, double after) {
    return before > 0 ? fmt::format("{:+.1f}%", 100 * (after / before - 1)) : "-";
  }

  void print_table() const {
    Table table({"", "KEY", "PROBLEM", ">CALLS", ">OLD DEFAULT", ">NEW DEFAULT", ">OLD TUNED", ">NEW TUNED", ">CHANGE",
                 "VERDICT"});
    bool has_rule = false;
    for (const Change& change : comparison_.changes) {
      const Measured& before = change.before;
      const Measured& after = change.after;
      has_rule |= !before.baseline.is_library || !after.baseline.is_library;
      table.add({is_regression(change) ? "!" : "", change.key.substr(0, 8), after.problem, to_text(change.calls),
                 default_cell(before.baseline), default_cell(after.baseline), format_time(*before.time_us),
                 format_time(*after.time_us), change_cell(*before.time_us, *after.time_us),
                 fmt::to_string(fmt::join(verdicts_on(change), ", "))});
    }
    table.print();
    if (has_rule) fmt::print("* the rule's pick, where no default of a library was timed\n");
    for (const std::string& failure : after_.failures) fmt::print("!  failed: {}\n", printable(failure));
  }

  static void print_unmatched(std::string_view which, const Row& keys, const Side& side) {
    constexpr std::size_t kMostListed = 10;
    if (keys.empty()) return;
    fmt::print("\n{} searched on the {} side only:\n", counted(std::ssize(keys), "problem"), which);
    for (std::size_t at = 0; at < std::min(keys.size(), kMostListed); ++at)
      fmt::print("   {:.8}  {}\n", keys[at], describe(side.records.at(keys[at]).problem));
    if (keys.size() > kMostListed) fmt::print("   and {} more; --json has all\n", keys.size() - kMostListed);
  }

  static void print_totals(std::string_view label, const Totals& totals) {
    if (totals.problems == 0) return;
    fmt::print("   {:9}{} -> {}, {}, over {}\n", label, format_time(totals.before_us), format_time(totals.after_us),
               change_cell(totals.before_us, totals.after_us), counted(totals.problems, "problem"));
  }

  const Side& before_;
  const Side& after_;
  const DiffOptions& options_;
  Differences comparison_;
};

}  // namespace

int diff_tunings(const CommonOptions& common, const DiffOptions& options) try {
  if (options.libraries.empty() && (options.old_side.empty() || options.new_side.empty()))
    fail(Code::invalid_job, "diff takes OLD and NEW, or --libraries for NEW");
  if (!std::isfinite(options.threshold_percent) || options.threshold_percent < 0)
    fail(Code::invalid_job, "--threshold is {}, but must be a percentage from 0", options.threshold_percent);
  const auto [before, after] = gather_sides(common, options);
  const Diff diff(before, after, options);
  if (common.json) {
    diff.print_as_json();
  } else {
    diff.print_for_people();
  }
  flush_output();
  return diff.regressions() > 0 ? kSomeFailed : kAllDone;
} catch (const std::exception& error) {
  // Scripts take 1 for a regression, so no other trouble may have it.
  return complain(error) == kNoDaemon ? kNoDaemon : kWrongUsage;
}

}  // namespace fkq
