// What a race between fkq's plan and PyTorch's kernel shows. It needs no device.
#pragma once

#include <optional>
#include <string>

namespace fkq::torch {

/// What one call costs.
struct Cost {
  double device_us = 0;
  double host_us = 0;
};

struct RaceResult {
  /// Whether fkq's plan is the faster, if `extra` comes on top of it. A tie on the device is decided by the host.
  [[nodiscard]] bool fkq_wins(const Cost& extra = {}) const;
  /// What the program gains with each call, whichever of host and device it waits for.
  [[nodiscard]] double gain_us() const;

  Cost fkq;
  Cost pytorch;
};

/// The races of one route at the sizes of one range.
class RaceRecord {
 public:
  struct Win {
    RaceResult result;
    /// The problem's.
    std::string key;
  };

  void add(const RaceResult& result, std::string key);
  /// The smallest win, if the route has won clearly at enough sizes and at each. Other sizes then need no race soon.
  [[nodiscard]] std::optional<Win> reliable_win() const;

 private:
  int clear_wins_ = 0;
  bool has_come_close_ = false;
  Win smallest_;
};

}  // namespace fkq::torch
