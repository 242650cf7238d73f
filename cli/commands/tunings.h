// `fkq tunings`: the commands for the stored choices. Each returns the exit status.
#pragma once

#include <optional>

#include "cli/commands/commands.h"

namespace fkq {

/// Which choices, and in what order. An empty text stands for a flag that was not given.
struct TuningFilter {
  std::vector<std::string> words;
  std::string key;
  std::string family;
  std::string source;
  std::string environment;
  std::string sort;
  bool reverse = false;
  std::optional<std::int64_t> limit;

  [[nodiscard]] bool leaves_some_out() const {
    return !words.empty() || !key.empty() || !family.empty() || !source.empty() || !environment.empty();
  }
};

/// What `pin`, `ban` and `forget` act on.
struct TuningTarget {
  /// A key, its start, a job, or a file with one.
  std::string problem;
  /// A number from `show`, a plan in words, or a part of one.
  std::string candidate;
  /// `candidate` is a whole plan, even if it is also a part of a longer one.
  bool is_exact = false;
  std::string device;
  std::string environment;
};

int list_tunings(const CommonOptions& common, TuningFilter filter);
/// `problem` is as in `TuningTarget`, but a file may have several jobs.
int show_tunings(const CommonOptions& common, const std::string& problem);
int pin_plan(const CommonOptions& common, const TuningTarget& target);
int ban_plan(const CommonOptions& common, const TuningTarget& target);
int forget_tuning(const CommonOptions& common, const TuningTarget& target);
int export_tunings(const CommonOptions& common, const TuningFilter& filter);
int import_tunings(const CommonOptions& common, const std::vector<std::string>& paths);

}  // namespace fkq
