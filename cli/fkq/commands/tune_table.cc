// The table that `fkq tune` ends with: where the workload's time goes, and what the search gained.
#include <algorithm>
#include <set>

#include <fmt/format.h>

#include "cli/fkq/commands/tune.h"
#include "cli/fkq/output/table.h"

namespace fkq {
namespace {

struct Times {
  double usual = 0;
  double tuned = 0;
  double floor = 0;
};

/// Each starts with its mark in the table.
constexpr std::string_view kNoLibrary = "* No library's default was timed: this is the plan that fkq runs unsearched.";
constexpr std::string_view kWrongLibrary =
    "! The library's default gives WRONG results: this is the plan that fkq runs unsearched.";
constexpr std::string_view kNoisy = "~ Other work disturbed the measurement.";

bool is_timed(const json::value& record) { return record.at("searched").as_bool(); }

/// Empty if the library's default has a time.
std::string_view note_on_default(const json::value& record) {
  const json::value* const library = record.as_object().if_contains("library");
  if (library == nullptr) return kNoLibrary;
  const json::object& fields = library->as_object();
  if (fields.contains("wrong")) return kWrongLibrary;
  return fields.contains("time_us") && !fields.contains("rejected") ? "" : kNoLibrary;
}

Times times_of(const json::value& record) {
  if (!is_timed(record)) return {};
  return {
      note_on_default(record).empty() ? number_at(record.at("library"), "time_us") : number_at(record, "default_us"),
      number_at(record, "time_us"), number_at(record, "floor_us")};
}

double cost_of(const json::value& record) { return number_at(record, "calls") * times_of(record).tuned; }

/// The cells from DEFAULT to SHARE. Marks have a column of their own, which keeps the numbers aligned.
Row time_cells(const Times& times, double share, std::string_view usual_note, std::string_view tuned_note) {
  const auto time = [](double microseconds, std::string_view note) {
    return time_cell(json::object{{"time", microseconds}}, "time") + (note.empty() ? ' ' : note.front());
  };
  const auto ratio = [](double over, double under) { return under > 0 ? fmt::format("{:.2f}x", over / under) : "-"; };
  return {time(times.usual, usual_note), time(times.tuned, tuned_note), ratio(times.usual, times.tuned),
          ratio(times.tuned, times.floor), fmt::format("{:.1f}%", 100 * share)};
}

}  // namespace

void print_gains(json::array records) {
  if (records.empty()) return;
  std::ranges::stable_sort(records, std::greater<>(), cost_of);
  Times total;
  double total_calls = 0;
  for (const json::value& record : records) {
    const double calls = is_timed(record) ? number_at(record, "calls") : 0;
    const Times times = times_of(record);
    total = {total.usual + calls * times.usual, total.tuned + calls * times.tuned, total.floor + calls * times.floor};
    total_calls += calls;
  }

  Table table({"KEY", "PROBLEM", ">CALLS", ">DEFAULT ", ">TUNED ", ">GAIN", ">OVER FLOOR", ">SHARE", "PLAN"});
  const auto add = [&](Row row, const Row& times, std::string plan) {
    row.insert(row.end(), times.begin(), times.end());
    row.push_back(std::move(plan));
    table.add(std::move(row));
  };
  std::set<std::string_view> notes;
  for (const json::value& record : records) {
    Row times = {"- ", "- ", "-", "-", "-"};
    if (is_timed(record)) {
      const std::string_view noise = record.at("noisy").as_bool() ? kNoisy : "";
      notes.insert({note_on_default(record), noise});
      times = time_cells(times_of(record), total.tuned > 0 ? cost_of(record) / total.tuned : 0, note_on_default(record),
                         noise);
    }
    add({cell(record, "key").substr(0, 8), cell(record, "problem"), cell(record, "calls")}, times,
        cell(record, "choice") + (record.as_object().contains("pinned") ? " (pinned)" : ""));
  }
  if (total.tuned > 0)
    add({"", "total, weighted by calls", fmt::format("{}", total_calls)}, time_cells(total, 1, "", ""), "");
  table.print();
  notes.erase("");
  if (!notes.empty()) fmt::print("\n{}\n", fmt::join(notes, "\n"));
}

}  // namespace fkq
