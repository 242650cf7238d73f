// `fkq history`: the jobs that have run.
#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <chrono>
#include <cmath>
#include <cstring>
#include <ctime>
#include <functional>
#include <limits>
#include <ranges>

#include <fmt/format.h>

#include "cli/fkq/commands/commands.h"
#include "cli/fkq/output/table.h"
#include "cli/sdk/client/client.h"

namespace fkq {
namespace {

constexpr std::int64_t kUsualRows = 20;
constexpr std::int64_t kPageRows = 5000;
constexpr std::int64_t kMostSums = 100'000;
constexpr std::int64_t kEveryRow = std::numeric_limits<std::int64_t>::max();

using std::chrono::microseconds;
using Moment = std::chrono::sys_time<microseconds>;

std::optional<Moment> parse_age(std::string_view text, Moment now) {
  static const std::map<std::string_view, double> seconds_in = {
      {"s", 1}, {"m", 60}, {"h", 3600}, {"d", 86'400}, {"w", 604'800}};
  double count = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), count, std::chars_format::fixed);
  const auto unit = seconds_in.find({end, text.end()});
  if (error != std::errc() || unit == seconds_in.end() || !std::isfinite(count) || count < 0) return std::nullopt;
  const auto since_1970 = static_cast<double>(now.time_since_epoch().count());
  return now - microseconds(std::llround(std::min(count * unit->second * 1e6, since_1970)));
}

std::optional<Moment> parse_iso(const std::string& text) {
  std::tm fields{};
  const char* rest = text.c_str();
  const auto take = [&](const char* format) {
    const char* const end = strptime(rest, format, &fields);
    if (end != nullptr) rest = end;
    return end != nullptr;
  };
  if (text.find('-') != 4 || !take("%Y-%m-%d")) return std::nullopt;
  const std::chrono::year_month_day date =
      std::chrono::year(fields.tm_year + 1900) / (fields.tm_mon + 1) / fields.tm_mday;
  double fraction = 0;
  if (*rest != '\0' && !take("T%H:%M") && !take(" %H:%M")) return std::nullopt;
  if (take(":%S") && *rest == '.')
    rest = std::from_chars(rest, rest + std::strlen(rest), fraction, std::chars_format::fixed).ptr;
  if ((*rest != '\0' && !take("%z")) || *rest != '\0' || !date.ok()) return std::nullopt;
  const std::chrono::seconds time(fields.tm_hour * 3600 + fields.tm_min * 60 + fields.tm_sec - fields.tm_gmtoff);
  return std::max(Moment(), std::chrono::sys_days(date) + time + microseconds(std::llround(fraction * 1e6)));
}

/// A date, an ISO 8601 time, which is in UTC unless it has an offset, or an age such as "10m", "2h" or "3d".
Moment parse_moment(const std::string& text, Moment now) {
  if (const auto moment = parse_age(text, now)) return *moment;
  if (const auto moment = parse_iso(text)) return *moment;
  fail(Code::invalid_job, "\"{:.64}\" is no time; try 2026-03-01, 2026-03-01T14:30, or an age such as 10m, 2h or 3d",
       text);
}

/// The keys of the daemon's command that choose among the jobs.
json::object filter_of(const HistoryOptions& options) {
  const auto now = std::chrono::floor<std::chrono::microseconds>(std::chrono::system_clock::now());
  json::object filter;
  for (const auto& [key, text] : {std::pair{"since_us", options.since}, {"until_us", options.until}}) {
    if (!text.empty()) filter[key] = parse_moment(text, now).time_since_epoch().count();
  }
  for (const auto& [key, text] : {std::pair{"state", options.state}, {"key", options.key}, {"name", options.name}}) {
    if (!text.empty()) filter[key] = text;
  }
  return filter;
}

void print_warning(const json::object& answer) {
  if (answer.contains("warning")) remark(string_at(answer, "warning"));
}

/// The oldest page comes first. Jobs that end meanwhile are left out, or a busy daemon would never let it end.
void for_each_page(Client& client, json::object command, std::int64_t limit,
                   const std::function<void(const json::array&)>& take) {
  if (limit == kEveryRow) {
    command["from_id"] = 0;
  } else {
    command["last"] = limit;
  }
  for (std::int64_t left = limit; left > 0; left -= kPageRows) {
    command["limit"] = std::min(left, kPageRows);
    const json::object answer = client.ask(command);
    if (left == limit) {
      print_warning(answer);
      command["before_id"] = answer.at("end_id");
    }
    const json::array& jobs = answer.at("jobs").as_array();
    take(jobs);
    if (std::ssize(jobs) < kPageRows) return;
    command["from_id"] = number_at<std::int64_t>(jobs.back(), "id") + 1;
  }
}

/// As CSV if there are columns, and otherwise as JSON Lines.
std::string lines_of(const json::array& rows, const Row& csv_columns) {
  const bool is_terminal = isatty(STDOUT_FILENO) != 0;
  std::string text;
  for (const json::value& row : rows) {
    std::string line = csv_columns.empty() ? to_text(row) + '\n' : csv_line(row, csv_columns);
    if (is_terminal) line = printable(line.erase(line.find_last_not_of("\r\n") + 1)) + '\n';
    text += line;
  }
  return text;
}

Row start_csv(Row columns) {
  fmt::print("{}\r\n", fmt::join(columns, ","));
  return columns;
}

void print_jobs_as_lines(Client& client, const json::object& command, std::int64_t limit, bool as_csv) {
  const Row columns = as_csv ? start_csv({"id", "submitted_at", "uid", "name", "state", "device", "device_us",
                                          "batch_size", "source", "key", "problem", "choice", "error_code", "error"})
                             : Row();
  for_each_page(client, command, limit, [&](const json::array& jobs) { fmt::print("{}", lines_of(jobs, columns)); });
}

Row row_of_job(const json::value& job) {
  std::string submitted = cell(job, "submitted_at");
  submitted = submitted.substr(0, submitted.find('.'));
  std::ranges::replace(submitted, 'T', ' ');
  return {cell(job, "id"),     submitted,           cell(job, "name"),
          cell(job, "state"),  cell(job, "device"), time_cell(job, "device_us"),
          cell(job, "source"), cell(job, "key"),    cell(job, job.as_object().contains("error") ? "error" : "problem")};
}

void print_jobs_as_table(Client& client, const json::object& command, std::int64_t limit, bool is_filtered) {
  Table table({">ID", "SUBMITTED (UTC)", "NAME", "STATE", "DEVICE", ">TIME", "SOURCE", "KEY", "PROBLEM OR ERROR"});
  std::int64_t shown = 0;
  for_each_page(client, command, limit, [&](const json::array& jobs) {
    for (const json::value& job : jobs) table.add(row_of_job(job));
    if (!jobs.empty()) table.print();
    shown += std::ssize(jobs);
  });
  if (limit == 0) return;
  if (shown == 0) return fmt::print("{}\n", is_filtered ? "No job matches." : "No jobs have run yet.");
  if (is_filtered && shown == limit) fmt::print("These are the last {} that match; -n shows more.\n", limit);
}

void print_sums_as_table(const json::array& sums, bool by_user, std::int64_t limit) {
  if (sums.empty()) return fmt::print("No job matches.\n");
  double total = 0;
  for (const json::value& sum : sums) total += number_at(sum, "device_us");
  Table table({by_user ? ">UID" : "KEY", by_user ? "USER" : "PROBLEM", ">JOBS", ">FAILED", ">DEVICE TIME", ">SHARE"});
  for (const json::value& sum : sums | std::views::take(limit)) {
    table.add({cell(sum, by_user ? "uid" : "key"), cell(sum, by_user ? "user" : "problem"), cell(sum, "jobs"),
               cell(sum, "failed"), format_time(number_at(sum, "device_us")),
               total > 0 ? fmt::format("{:.1f}%", 100 * number_at(sum, "device_us") / total) : "-"});
  }
  table.print();
  if (std::ssize(sums) > limit) fmt::print("and {} more; -n shows them\n", std::ssize(sums) - limit);
}

json::array fetch_sums(Client& client, json::object command, const std::string& by) {
  command.insert({{"by", by}, {"limit", kMostSums}});
  json::object answer = client.ask(command);
  print_warning(answer);
  json::array sums = std::move(answer.at("sums").as_array());
  if (std::ssize(sums) == kMostSums) fmt::print(stderr, "fkq: only the {} largest sums are given\n", kMostSums);
  for (json::value& sum : sums) {
    if (const passwd* user = by == "user" ? getpwuid(number_at<uid_t>(sum, "uid")) : nullptr)
      sum.as_object()["user"] = user->pw_name;
  }
  return sums;
}

void print_sums_as_lines(json::array sums, bool by_user, std::int64_t limit, bool as_csv) {
  sums.resize(std::min(limit, std::ssize(sums)));
  const Row columns =
      as_csv ? start_csv({by_user ? "uid" : "key", by_user ? "user" : "problem", "jobs", "failed", "device_us"})
             : Row();
  fmt::print("{}", lines_of(sums, columns));
}

}  // namespace

int show_history(const CommonOptions& common, const HistoryOptions& options) {
  json::object command;
  try {
    if (options.csv && common.json) fail(Code::invalid_job, "--csv and --json exclude each other");
    command = filter_of(options);
  } catch (const Error& error) {
    complain(error);
    return kWrongUsage;
  }
  const bool is_filtered = !command.empty();
  const bool is_table = !options.csv && !common.json;
  const bool wants_all = options.csv || (common.json && (is_filtered || !options.by.empty()));
  const std::int64_t limit = options.limit.value_or(wants_all ? kEveryRow : kUsualRows);
  command["command"] = "history";

  Client client = Client::connect(common.socket);
  if (options.by.empty() && is_table) {
    print_jobs_as_table(client, command, limit, is_filtered);
  } else if (options.by.empty()) {
    print_jobs_as_lines(client, command, limit, options.csv);
  } else if (is_table) {
    print_sums_as_table(fetch_sums(client, command, options.by), options.by == "user", limit);
  } else {
    print_sums_as_lines(fetch_sums(client, command, options.by), options.by == "user", limit, options.csv);
  }
  flush_output();
  return kAllDone;
}

}  // namespace fkq
