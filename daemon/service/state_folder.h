// The folder that holds both stores.
#pragma once

#include "store/file/file.h"
#include "store/history.h"
#include "store/tunings.h"

namespace fkq {

/// Only one daemon at a time has it. Neither store is opened if either is of a newer format.
class StateFolder {
 public:
  explicit StateFolder(const std::filesystem::path& folder);

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  TuningStore& tunings() { return tunings_; }
  History& history() { return history_; }

 private:
  std::filesystem::path path_;
  File lock_;
  TuningStore tunings_;
  History history_;
};

}  // namespace fkq
