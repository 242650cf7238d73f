// A RocksDB database that outlasts damage and a full disk.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>

#include "store/durable/damage.h"
#include "store/tunings/record_copies.h"

namespace rocksdb {
class DB;
}  // namespace rocksdb

namespace fkq {

class RocksChecker;

/// The file FORMAT holds the format's number: RocksDB rewrites files as it opens, so that has to be readable without
/// it. A damaged database is moved aside, and a new one made of what can be read. While the disk refuses writes,
/// reading goes on, and changes wait in memory. Thread-safe. Failures are `Code::store_fault`.
class KeyValues {
 public:
  /// Without a value, the key is deleted.
  using Changes = std::map<std::string, std::optional<std::string>>;
  /// Returns whether to go on.
  using Visit = std::function<bool(std::string_view key, std::string_view value)>;
  /// Whether a record gets a second copy, outside RocksDB.
  using NeedsCopy = bool (*)(std::string_view key, std::string_view value);

  /// Fails, touching nothing, if the folder has a newer format.
  static void require_readable(const std::filesystem::path& folder, int format);

  KeyValues(std::filesystem::path folder, int format, NeedsCopy needs_copy, ReportDamage report);
  ~KeyValues();

  std::optional<std::string> get(const std::string& key);
  /// In order, from `start` on.
  void scan(std::string_view prefix, std::string_view start, const Visit& visit);
  /// All or none. If the disk refuses, this fails, and changes that are `precious` wait for `recover`. Those are also
  /// flushed to the disk before this returns.
  void write(const Changes& changes, bool is_precious);
  /// Likewise for changes that are not precious, but only if `key` has a value that passes. No write comes between.
  void write_if(const std::string& key, const std::function<bool(std::string_view)>& passes, const Changes& changes);

  /// Reads every record, so that damage is found, and brings the second copies up to date. It may take long, and ends
  /// early once `stop` is requested.
  void scrub(const std::stop_token& stop);
  /// Why nothing can be written. Empty if all is well.
  [[nodiscard]] std::string trouble() const;
  /// Called on any thread when trouble begins.
  void on_trouble(std::function<void()> callback);
  /// Tries to write again.
  void recover();

 private:
  void open();
  void open_for_writing();
  void replace_damaged(const Damage& damage);
  void note_trouble(const std::exception& error);
  bool recover_from(const Damage& damage);
  void write_now(const Changes& changes, bool syncs);
  void update_copy(const std::string& key, const std::optional<std::string>& value);
  void retire_copies(const std::stop_token& stop);
  std::shared_ptr<rocksdb::DB> database();
  std::optional<std::string> get_once(const std::string& key);
  void scan_once(std::string_view prefix, const std::string& start, const Visit& visit);

  std::filesystem::path folder_;
  int format_;
  NeedsCopy needs_copy_;
  ReportDamage report_;
  mutable std::recursive_mutex mutex_;
  std::unique_ptr<RocksChecker> checker_;
  RecordCopies copies_;
  std::shared_ptr<rocksdb::DB> database_;
  /// `database_` is in memory, since the disk has no room for the successor of a damaged one.
  bool is_stand_in_ = false;
  /// The files have been read through since damage was last seen.
  bool is_checked_ = false;
  std::string trouble_;
  std::function<void()> on_trouble_;
  Changes waiting_;
};

}  // namespace fkq
