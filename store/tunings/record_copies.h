// Second copies of the few records that must outlast damage to their neighbours.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <set>

namespace fkq {

/// Each is a file of its own, copy-HASH, with the key's length, a space, the key and the value. They are not flushed
/// to the disk, since the originals are. Failures are `Code::store_fault`. Not thread-safe.
class RecordCopies {
 public:
  explicit RecordCopies(std::filesystem::path folder);

  /// Without a value, removes the copy if there is one.
  void set(const std::string& key, const std::optional<std::string>& value);
  /// Those that are whole.
  [[nodiscard]] std::map<std::string, std::string> read_all() const;

 private:
  std::filesystem::path folder_;
  std::set<std::string> names_;
};

}  // namespace fkq
