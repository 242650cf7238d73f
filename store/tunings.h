// Choices and their evidence, in RocksDB.
#pragma once

#include <filesystem>
#include <optional>

#include "kernels/plan/choice.h"
#include "kernels/problem/json.h"
#include "store/key_values.h"

namespace fkq {

/// Format 1. Each choice is two records, so that listing reads no evidence:
///
///   'c' key environment bytes -> {"key", "problem", "job", "environment", ...the choice}
///   'e' key environment bytes -> [candidate, ...]
///   'b' key environment bytes -> [{"plan", "rejected"}, ...], if any candidates are banned
///
/// `key` is the problem's key and `environment` a hash of the environment's description, both 16 hexadecimal digits.
/// `bytes` are the problem's canonical bytes. Thread-safe. Failures are `Code::store_fault`.
class TuningStore {
 public:
  static constexpr int kFormat = 1;

  /// Fails, touching nothing, if the folder holds a store of a newer format.
  static void require_readable(const std::filesystem::path& folder) { KeyValues::require_readable(folder, kFormat); }

  explicit TuningStore(const std::filesystem::path& folder) : records_(folder, kFormat) {}

  [[nodiscard]] std::optional<Choice> find(const Environment& environment, std::string_view problem_bytes) const;
  /// `job` is a line that reproduces the problem.
  void put(const Environment& environment, const Problem& problem, const std::string& job, const Tuning& tuning);

  [[nodiscard]] std::vector<Candidate> bans(const Environment& environment, std::string_view problem_bytes) const;
  void ban(const Environment& environment, std::string_view problem_bytes, const Candidate& candidate);

  struct Page {
    json::array records;
    /// Where the next page starts; empty after the last.
    std::string next;
  };
  /// The choices whose key starts with `prefix`, in the order of their keys, from `start` on. With `with_evidence`,
  /// each has its "candidates".
  [[nodiscard]] Page list(std::string_view prefix, std::string_view start, std::size_t most, bool with_evidence) const;

  /// Deletes choices until `most` are left: picks by rule before searched ones, and the oldest first. It may take long.
  void prune(std::int64_t most);

  KeyValues& records() { return records_; }

 private:
  mutable KeyValues records_;
};

}  // namespace fkq
