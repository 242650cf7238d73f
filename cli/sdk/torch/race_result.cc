#include "cli/sdk/torch/race_result.h"

#include <algorithm>

namespace fkq::torch {
namespace {

/// Two timings of one kernel differ by this much.
constexpr double kTieShare = 0.02;
constexpr double kTieUs = 0.3;
/// Of 5,492 raced sizes of the benchmark's models, these two foretell 3,323 wins, 5 of them wrongly.
constexpr double kClearSpeedup = 1.1;
constexpr int kFewestClearWins = 2;

}  // namespace

bool RaceResult::fkq_wins(const Cost& extra) const {
  const double device_us = fkq.device_us + extra.device_us;
  const double host_us = fkq.host_us + extra.host_us;
  if (device_us > (1 + kTieShare) * pytorch.device_us + kTieUs) return false;
  return device_us + host_us < pytorch.device_us + pytorch.host_us;
}

double RaceResult::gain_us() const {
  return std::max(pytorch.device_us, pytorch.host_us) - std::max(fkq.device_us, fkq.host_us);
}

void RaceRecord::add(const RaceResult& result, std::string key) {
  if (!result.fkq_wins() || result.pytorch.device_us < kClearSpeedup * result.fkq.device_us) {
    has_come_close_ = true;
    return;
  }
  if (clear_wins_ == 0 || result.gain_us() < smallest_.result.gain_us()) smallest_ = {result, std::move(key)};
  ++clear_wins_;
}

std::optional<RaceRecord::Win> RaceRecord::reliable_win() const {
  if (has_come_close_ || clear_wins_ < kFewestClearWins) return std::nullopt;
  return smallest_;
}

}  // namespace fkq::torch
