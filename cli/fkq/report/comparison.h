// A choice against the default, and one set of choices against another. It needs no daemon.
#pragma once

#include <map>

#include "kernels/plan/record.h"

namespace fkq {

/// What a gain is measured against: the library's default, or else the rule's pick.
struct Baseline {
  /// Nothing if the choice was not searched, or the library's default was rejected.
  std::optional<double> time_us;
  bool is_library = false;
  bool is_wrong = false;

  static Baseline of(const Choice& choice);
};

/// What a comparison needs of a record.
struct Measured {
  std::string problem;
  std::string plan;
  /// Nothing unless it was searched.
  std::optional<double> time_us;
  Baseline baseline;
  /// By what fraction each of the two times may be off.
  double noise = 0;
  double baseline_noise = 0;
  std::optional<double> calls;

  static Measured of(const Record& record);
};

/// By key.
using Measurements = std::map<std::string, Measured>;

/// A problem that was searched on both sides.
struct Change {
  std::string key;
  Measured before;
  Measured after;
  double calls = 1;
  /// The fraction by which the tuned time may move and count as the same: the threshold, and both sides' noise.
  double margin = 0;
  bool is_slower = false;
  bool is_faster = false;
  bool default_is_slower = false;
  bool default_became_wrong = false;
  bool default_was_mended = false;

  /// Over all its calls. Negative for a gain.
  [[nodiscard]] double lost_us() const { return calls * (*after.time_us - *before.time_us); }
  /// What is never called cannot regress.
  [[nodiscard]] bool is_regression(bool with_defaults) const {
    return calls > 0 && (is_slower || default_became_wrong || (with_defaults && default_is_slower));
  }
};

/// Times that are weighted by calls.
struct Totals {
  double before_us = 0;
  double after_us = 0;
  std::int64_t problems = 0;
};

struct Differences {
  /// The largest loss first.
  std::vector<Change> changes;
  /// The keys that were searched on one side only.
  std::vector<std::string> only_before;
  std::vector<std::string> only_after;
  Totals tuned;
  /// Of the problems whose library default was timed on both sides.
  Totals defaults;
};

/// `threshold` is a fraction. A problem's calls are those of `after`, else those of `before`, else 1.
Differences compare(const Measurements& before, const Measurements& after, double threshold);

}  // namespace fkq
