// A RocksDB database that outlasts damage and a full disk.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

namespace rocksdb {
class DB;
class Status;
}  // namespace rocksdb

namespace fkq {

/// The file FORMAT holds the format's number: RocksDB rewrites files as it opens, so that has to be readable without
/// it. A damaged database is moved aside, and a new one begun. While the disk refuses writes, reading goes on, and
/// changes wait in memory. Thread-safe. Failures are `Code::store_fault`.
class KeyValues {
 public:
  /// Without a value, the key is deleted.
  using Changes = std::map<std::string, std::optional<std::string>>;
  /// Returns whether to go on.
  using Visit = std::function<bool(std::string_view key, std::string_view value)>;

  /// Fails, touching nothing, if the folder has a newer format.
  static void require_readable(const std::filesystem::path& folder, int format);

  KeyValues(std::filesystem::path folder, int format);
  ~KeyValues();

  std::optional<std::string> get(const std::string& key);
  /// In order, from `start` on. It does not see the changes that are waiting.
  void scan(std::string_view prefix, std::string_view start, const Visit& visit);
  /// All or none. If the disk refuses, this fails, and changes that are `precious` wait for `recover`. Those are also
  /// flushed to the disk before this returns.
  void write(const Changes& changes, bool is_precious);

  /// Why nothing can be written. Empty if all is well.
  [[nodiscard]] std::string trouble() const;
  /// Called on any thread when trouble begins.
  void on_trouble(std::function<void()> callback);
  /// Tries to write again.
  void recover();

 private:
  void open();
  void open_for_writing();
  void write_locked(const Changes& changes, bool syncs);
  std::shared_ptr<rocksdb::DB> database();
  void check_read(const rocksdb::Status& status);

  std::filesystem::path folder_;
  int format_;
  mutable std::mutex mutex_;
  std::shared_ptr<rocksdb::DB> database_;
  std::string trouble_;
  std::function<void()> on_trouble_;
  Changes waiting_;
};

}  // namespace fkq
