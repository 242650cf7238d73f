// The folder that holds all that outlasts the daemon.
#pragma once

#include "store/durable/retention_clock.h"
#include "store/history/history.h"
#include "store/tunings/tunings.h"

namespace fkq {

/// Only one daemon at a time has it, also across NFS. Neither store is opened if either is of a newer format.
class StateFolder {
 public:
  explicit StateFolder(const std::filesystem::path& folder);

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  DamageReports& damage() { return damage_; }
  RetentionClock& clock() { return clock_; }
  TuningStore& tunings() { return tunings_; }
  History& history() { return history_; }
  /// The devices that a person has drained.
  [[nodiscard]] Markers drained() const { return {path_, "drained"}; }

 private:
  std::filesystem::path path_;
  Files locks_;
  DamageReports damage_;
  RetentionClock clock_;
  TuningStore tunings_;
  History history_;
};

}  // namespace fkq
