// Job files as people have them.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "kernels/plan/result.h"

namespace fkq {

struct JobEntry {
  json::value job;
  /// Why `job` holds no more than the resident tensors that the entry seems to write.
  std::optional<Failure> failure;
  int line = 0;
};

/// Takes one object, an array, JSON Lines, or objects one after another; with a BOM, CRLF, trailing commas, and
/// comments after `#`, after `//` or in `/* */`. An entry that is not JSON fails alone. If none is, or the text is not
/// UTF-8, the whole fails with `Code::bad_file`.
std::vector<JobEntry> read_jobs(std::string text);

}  // namespace fkq
