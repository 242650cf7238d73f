// The binary records that stand for job lines and result lines, once a connection has prepared a job. They are part of
// the socket's protocol, in the host's byte order.
#pragma once

#include <array>
#include <cstdint>

#include "kernels/plan/result.h"

namespace fkq {

/// Of a request, and so of a job in a job file.
inline constexpr std::size_t kLongestLine = std::size_t{16} << 20;

/// No line of JSON starts with this byte.
inline constexpr char kRecordMark = 1;

struct JobRecord {
  char mark = kRecordMark;
  std::array<std::uint8_t, 3> unused{};
  /// What `prepare` answered.
  std::uint32_t prepared = 0;
};

/// For a job that is done. Any other gets a result line.
struct ResultRecord {
  char mark = kRecordMark;
  Origin source = Origin::heuristic;
  std::array<std::uint8_t, 2> unused{};
  std::int32_t batch_size = 0;
  std::int64_t id = 0;
  double device_us = 0;
};

static_assert(sizeof(JobRecord) == 8 && sizeof(ResultRecord) == 24);

}  // namespace fkq
