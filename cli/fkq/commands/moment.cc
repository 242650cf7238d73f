#include "cli/fkq/commands/moment.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstring>
#include <ctime>
#include <map>
#include <optional>

#include "kernels/base/error.h"

namespace fkq {
namespace {

using std::chrono::microseconds;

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

}  // namespace

Moment parse_moment(const std::string& text, Moment now) {
  if (const auto moment = parse_age(text, now)) return *moment;
  if (const auto moment = parse_iso(text)) return *moment;
  fail(Code::invalid_job, "\"{:.64}\" is no time; try 2026-03-01, 2026-03-01T14:30, or an age such as 10m, 2h or 3d",
       text);
}

}  // namespace fkq
