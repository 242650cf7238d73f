// Points in time, as people type them.
#pragma once

#include <chrono>
#include <string>

namespace fkq {

using Moment = std::chrono::sys_time<std::chrono::microseconds>;

/// A date, an ISO 8601 time, which is in UTC unless it has an offset, or an age such as "10m", "2h" or "3d".
/// Fails with `Code::invalid_job`.
Moment parse_moment(const std::string& text, Moment now);

}  // namespace fkq
