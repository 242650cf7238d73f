// `fkq tunings`: the stored choices.
#include <algorithm>
#include <cmath>

#include <fmt/chrono.h>
#include <fmt/format.h>

#include "cli/client/client.h"
#include "cli/commands/commands.h"
#include "cli/commands/table.h"

namespace fkq {
namespace {

json::array fetch(Client& client, const std::string& key, bool with_evidence) {
  json::array all;
  for (std::string start;;) {
    const json::value page =
        client.ask({{"command", "tunings"}, {"key", key}, {"start", start}, {"evidence", with_evidence}});
    const json::array& records = page.at("tunings").as_array();
    all.insert(all.end(), records.begin(), records.end());
    start = string_at(page, "next");
    if (start.empty()) return all;
  }
}

std::string standing(const json::value& record) {
  if (!record.at("in_use").as_bool()) return "unused here";
  if (!record.at("searched").as_bool()) return "heuristic";
  return record.at("noisy").as_bool() ? "noisy" : "searched";
}

std::string ratio(const json::value& record, std::string_view over, std::string_view under) {
  return record.at("searched").as_bool() ? fmt::format("{:.2f}x", number_at(record, over) / number_at(record, under))
                                         : "-";
}

void print_candidates(const json::value& record) {
  json::array candidates = record.at("candidates").as_array();
  std::ranges::stable_sort(candidates, {}, [](const json::value& candidate) {
    const json::object& fields = candidate.as_object();
    return std::tuple(fields.contains("rejected"), !fields.contains("spread"),
                      fields.contains("time_us") ? number_at(candidate, "time_us") : 0);
  });
  Table table({"", ">TIME", ">SPREAD", ">WORKSPACE", ">ERROR", "PLAN"});
  for (const json::value& candidate : candidates) {
    const json::object& fields = candidate.as_object();
    table.add(
        {candidate.at("plan") == record.at("choice") ? "*" : "", time_cell(candidate, "time_us"),
         fields.contains("spread") ? fmt::format("{:.1f}%", 100 * number_at(candidate, "spread")) : "-",
         format_bytes(number_at(candidate, "workspace")),
         fields.contains("error") ? fmt::format("{:.0e}", number_at(candidate, "error")) : "-",
         cell(candidate, "plan") + (fields.contains("rejected") ? "  REJECTED: " + cell(candidate, "rejected") : "")});
  }
  table.print();
}

void print_record(const json::value& record) {
  const json::value& environment = record.at("environment");
  const auto line = [](std::string_view label, const std::string& text) {
    fmt::print("{:<13}{}\n", label, printable(text));
  };
  line("key", cell(record, "key"));
  line("problem", cell(record, "problem"));
  line("job", cell(record, "job"));
  line("environment", fmt::format("{}; {}", cell(environment, "model"), cell(environment, "libraries")));
  line("choice", cell(record, "choice"));
  line("source",
       fmt::format("{}, at {:%F %T} UTC, in {:.2f} s", standing(record),
                   fmt::gmtime(number_at<std::time_t>(record, "chosen_at")), number_at(record, "seconds_spent")));
  if (record.at("searched").as_bool()) {
    line("time", fmt::format("{}: {} as fast as the default, {} the floor", time_cell(record, "time_us"),
                             ratio(record, "default_us", "time_us"), ratio(record, "time_us", "floor_us")));
  }
  fmt::print("\n");
  print_candidates(record);
}

}  // namespace

int list_tunings(const CommonOptions& common) {
  Client client = Client::connect(common.socket);
  json::array records = fetch(client, "", false);
  std::ranges::stable_sort(records, {}, [](const json::value& record) { return string_at(record, "problem"); });
  if (common.json) return print_json_lines(records), kAllDone;
  if (records.empty()) return fmt::print("No choices are stored yet.\n"), kAllDone;
  Table table({"KEY", "PROBLEM", "SOURCE", ">TIME", ">GAIN", "CHOICE"});
  for (const json::value& record : records) {
    table.add({cell(record, "key"), cell(record, "problem"), standing(record), time_cell(record, "time_us"),
               ratio(record, "default_us", "time_us"), cell(record, "choice")});
  }
  table.print();
  return kAllDone;
}

int show_tuning(const CommonOptions& common, const std::string& key) {
  Client client = Client::connect(common.socket);
  const json::value page = client.ask({{"command", "tunings"}, {"key", key}});
  const json::array& matches = page.at("tunings").as_array();
  if (matches.empty()) fail(Code::not_found, "no stored choice has a key that starts with {}", key);
  if (matches.front().at("key") != matches.back().at("key")) {
    fail(Code::not_found, "several keys start with \"{}\", such as {} and {}", key, cell(matches.front(), "key"),
         cell(matches.back(), "key"));
  }
  const json::array records = fetch(client, key, true);
  if (common.json) return print_json_lines(records), kAllDone;
  for (const json::value& record : records) {
    if (&record != records.begin()) fmt::print("\n");
    print_record(record);
  }
  return kAllDone;
}

}  // namespace fkq
