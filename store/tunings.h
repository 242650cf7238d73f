// Choices and their evidence, in RocksDB.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>

#include "kernels/plan/choice.h"
#include "kernels/problem/json.h"

namespace rocksdb {
class DB;
}

namespace fkq {

/// Format 1. The file FORMAT holds that number: RocksDB rewrites files as it opens, so the version has to be readable
/// without it. Each choice is two records, so that listing reads no evidence:
///
///   'c' key environment bytes -> {"key", "problem", "job", "environment", ...the choice}
///   'e' key environment bytes -> [candidate, ...]
///
/// `key` is the problem's key and `environment` a hash of the environment's description, both 16 hexadecimal digits.
/// `bytes` are the problem's canonical bytes. Thread-safe. Failures are `Code::store_fault`.
class TuningStore {
 public:
  static constexpr int kFormat = 1;

  /// Fails, touching nothing, if the folder holds a store of a newer format.
  static void require_readable(const std::filesystem::path& folder);

  explicit TuningStore(const std::filesystem::path& folder);
  ~TuningStore();

  [[nodiscard]] std::optional<Choice> find(const Environment& environment, std::string_view problem_bytes) const;
  /// `job` is a line that reproduces the problem.
  void put(const Environment& environment, const Problem& problem, const std::string& job, const Tuning& tuning);

  struct Page {
    json::array records;
    /// Where the next page starts; empty after the last.
    std::string next;
  };
  /// The choices whose key starts with `prefix`, in the order of their keys, from `start` on. With `with_evidence`,
  /// each has its "candidates".
  [[nodiscard]] Page list(std::string_view prefix, std::string_view start, std::size_t most, bool with_evidence) const;

 private:
  std::unique_ptr<rocksdb::DB> database_;
};

}  // namespace fkq
