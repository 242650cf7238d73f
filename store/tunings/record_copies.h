// Second copies of the few records that must outlast damage to their neighbours.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <set>

namespace fkq {

/// Each is a file of its own, copy-HASH, with the key's length, a space, the key and the value. A deleted record's
/// value is empty. They are not flushed to the disk, since the originals are. Failures are `Code::store_fault`. Not
/// thread-safe.
class RecordCopies {
 public:
  explicit RecordCopies(std::filesystem::path folder);

  [[nodiscard]] bool has(const std::string& key) const;
  /// Without a value, the copy says that the record is deleted.
  void set(const std::string& key, const std::optional<std::string>& value);
  /// Leaves a copy that says nothing, and needs no room for that.
  void empty_out(const std::string& key) const;
  void remove(const std::string& key);
  /// Those that are whole.
  [[nodiscard]] std::map<std::string, std::optional<std::string>> read_all() const;

 private:
  std::filesystem::path folder_;
  std::set<std::string> names_;
};

}  // namespace fkq
