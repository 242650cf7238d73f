// A detached job as it lies in the spool: reading from descriptor 0, its own file, and writing to descriptor 1.
#pragma once

#include "daemon/jobs/recipe.h"

namespace fkq {

struct SpooledJob {
  /// `recipe` is that of `given`. Refuses a job that uses shared memory, which would not outlast its client.
  SpooledJob(const json::value& given, const Recipe& recipe);

  /// Copies the bytes that the job names, and no more of their files.
  void copy_inputs(const Files& files, const File& to) const;

  struct Piece {
    std::string key;
    Place from;
    std::int64_t offset = 0;
  };

  json::object job;
  std::vector<Piece> pieces;
  std::int64_t input_bytes = 0;
  std::int64_t output_bytes = 0;
  /// For each output: {"offset", "dtype", "shape"}.
  json::array outputs;
};

}  // namespace fkq
