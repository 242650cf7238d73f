#include "store/tunings/key_values.h"

#include <fcntl.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>

#include <rocksdb/write_batch.h>
#include <spdlog/spdlog.h>

#include "store/tunings/rocks.h"

namespace fkq {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kMostWaiting = 20'000;

/// The second line tells a damaged number from a newer one. Files of earlier releases lack it.
std::string format_text(int format) { return fmt::format("{0}\nformat {0}\n", format); }

std::string read_format_text(const fs::path& folder) {
  if (!fs::is_regular_file(folder / "FORMAT")) return {};
  return File::open(folder / "FORMAT", O_RDONLY, Code::store_fault).read_rest();
}

/// The first key after all that start with `prefix`. Empty if there is none.
std::string end_of(std::string_view prefix) {
  std::string end(prefix.substr(0, prefix.find_last_not_of('\xff') + 1));
  if (!end.empty()) end.back() = static_cast<char>(static_cast<unsigned char>(end.back()) + 1);
  return end;
}

/// Where a damaged database's successor is made.
fs::path successor_of(const fs::path& folder) { return folder.string() + ".new"; }

}  // namespace

void KeyValues::require_readable(const fs::path& folder, int format) {
  const std::string text = read_format_text(folder);
  const std::int64_t found = std::strtoll(text.c_str(), nullptr, 10);
  if (found > format && !text.ends_with(fmt::format("format {}\n", format))) {
    fail(Code::store_fault, "{} has format {}, from a newer fkq; this one reads up to format {}", folder.string(),
         found, format);
  }
}

KeyValues::KeyValues(fs::path folder, int format, NeedsCopy needs_copy, ReportDamage report)
    : folder_(std::move(folder)),
      format_(format),
      needs_copy_(needs_copy),
      report_(std::move(report)),
      checker_(std::make_unique<RocksChecker>(folder_)),
      copies_(folder_) {
  require_readable(folder_, format_);
  open();
}

KeyValues::~KeyValues() {
  recover();
  if (!waiting_.empty()) report_(fmt::format("{} records of the tuning store are lost: {}", waiting_.size(), trouble_));
  // Damage costs less in a table than in the log. If this fails, the log still has it all.
  if (trouble_.empty() && database_->Flush({}).ok()) checker_->note(*database_);
}

void KeyValues::open_for_writing() {
  // `replace_damaged` stopped between its two renames.
  if (!fs::exists(folder_) && fs::exists(successor_of(folder_) / "FORMAT")) fs::rename(successor_of(folder_), folder_);
  const std::string format = read_format_text(folder_);
  if (!format_text(format_).starts_with(format)) throw Damage("FORMAT does not hold its format");
  if (!is_checked_) checker_->require_whole();
  is_checked_ = true;
  fs::create_directories(folder_);
  if (format != format_text(format_)) replace_file(folder_ / "FORMAT", format_text(format_), Flush::yes);
  database_ = open_rocks(folder_);
  copies_ = RecordCopies(folder_);
  checker_->note(*database_);
}

void KeyValues::replace_damaged(const Damage& damage) {
  is_checked_ = false;
  const fs::path fresh = successor_of(folder_);
  fs::remove_all(fresh);
  try {
    const std::string losses = salvage_rocks(folder_, fresh);
    replace_file(fresh / "FORMAT", format_text(format_), Flush::yes);
    report_(move_aside(folder_, damage) + ' ' + losses);
  } catch (const std::exception& error) {
    fs::remove_all(fresh);
    fail(Code::store_fault, "{} is damaged ({}), and cannot be mended yet: {}", folder_.string(), damage.what(),
         error.what());
  }
  fs::rename(fresh, folder_);
  flush_folder(folder_ / "..");
  checker_ = std::make_unique<RocksChecker>(folder_);
}

void KeyValues::open() {
  // It is kept in case the disk is still full.
  std::shared_ptr<rocksdb::DB> stand_in = is_stand_in_ ? database_ : nullptr;
  is_stand_in_ = false;
  database_.reset();
  bool is_damaged = false;
  try {
    try {
      open_for_writing();
    } catch (const Damage& damage) {
      is_damaged = true;
      replace_damaged(damage);
      open_for_writing();
    }
    if (!waiting_.empty()) write_now(waiting_, true);
    waiting_.clear();
    trouble_.clear();
  } catch (const std::exception& error) {
    note_trouble(error);
    if (database_) return;
    if (is_damaged && !stand_in) stand_in = salvage_in_memory(folder_);
    is_stand_in_ = stand_in != nullptr;
    database_ = is_stand_in_ ? std::move(stand_in) : open_rocks_leniently(folder_);
  }
}

void KeyValues::note_trouble(const std::exception& error) {
  if (dynamic_cast<const Damage*>(&error) != nullptr) is_checked_ = false;
  if (trouble_.empty()) spdlog::error("choices wait until they can be written: {}", error.what());
  trouble_ = error.what();
  if (on_trouble_) on_trouble_();
}

void KeyValues::recover() {
  const std::scoped_lock lock(mutex_);
  // A scan keeps the database open.
  if (trouble_.empty() || database_.use_count() > 1) return;
  open();
  if (trouble_.empty()) spdlog::info("the tuning store is being written again");
}

bool KeyValues::recover_from(const Damage& damage) {
  const std::scoped_lock lock(mutex_);
  note_trouble(damage);
  recover();
  return trouble_.empty() || is_stand_in_;
}

void KeyValues::on_trouble(std::function<void()> callback) {
  const std::scoped_lock lock(mutex_);
  on_trouble_ = std::move(callback);
}

std::string KeyValues::trouble() const {
  const std::scoped_lock lock(mutex_);
  return trouble_;
}

/// Null for a store that a full disk has kept from being made, and that is therefore empty.
std::shared_ptr<rocksdb::DB> KeyValues::database() {
  const std::scoped_lock lock(mutex_);
  if (!database_ && (!is_checked_ || fs::exists(folder_ / "CURRENT"))) throw Error(Code::store_fault, trouble_);
  return database_;
}

std::optional<std::string> KeyValues::get_once(const std::string& key) {
  if (const std::scoped_lock lock(mutex_); waiting_.contains(key)) return waiting_.at(key);
  const auto kept = database();
  std::string value;
  const rocksdb::Status status = kept ? kept->Get({}, key, &value) : rocksdb::Status::NotFound();
  if (status.IsNotFound()) return std::nullopt;
  require_ok(status, "read");
  return value;
}

std::optional<std::string> KeyValues::get(const std::string& key) try {
  return get_once(key);
} catch (const Damage& damage) {
  if (!recover_from(damage)) throw;
  return get_once(key);
}

void KeyValues::scan_once(std::string_view prefix, const std::string& start, const Visit& visit) {
  std::unique_lock lock(mutex_);
  const auto kept = database();
  Changes waiting;
  for (auto one = waiting_.lower_bound(start); one != waiting_.end() && one->first.starts_with(prefix); ++one)
    waiting.insert(*one);
  lock.unlock();

  // Without a bound, the search for the next key would pass over all the deleted ones beyond the prefix.
  const std::string end = end_of(prefix);
  const rocksdb::Slice bound(end);
  rocksdb::ReadOptions options;
  if (!end.empty()) options.iterate_upper_bound = &bound;
  const std::unique_ptr<rocksdb::Iterator> cursor(kept ? kept->NewIterator(options) : rocksdb::NewEmptyIterator());
  cursor->Seek(start);
  for (auto change = waiting.begin();;) {
    require_ok(cursor->status(), "read");
    const bool has_stored = cursor->Valid() && cursor->key().ToStringView().starts_with(prefix);
    if (change != waiting.end() && (!has_stored || change->first <= cursor->key().ToStringView())) {
      const auto& [key, value] = *change++;
      if (value && !visit(key, *value)) return;
      if (has_stored && cursor->key() == key) cursor->Next();
    } else if (has_stored && visit(cursor->key().ToStringView(), cursor->value().ToStringView())) {
      cursor->Next();
    } else {
      return;
    }
  }
}

void KeyValues::scan(std::string_view prefix, std::string_view start, const Visit& visit) {
  std::string next(std::max(prefix, start));
  const auto visit_and_advance = [&](std::string_view key, std::string_view value) {
    const bool goes_on = visit(key, value);
    next.assign(key).push_back('\0');
    return goes_on;
  };
  try {
    scan_once(prefix, std::string(next), visit_and_advance);
  } catch (const Damage& damage) {
    if (!recover_from(damage)) throw;
    scan_once(prefix, next, visit);
  }
}

/// A copy follows its record until `retire_copies`. Otherwise damage could restore a pin or a ban that was undone.
void KeyValues::update_copy(const std::string& key, const std::optional<std::string>& value) {
  if (copies_.has(key) || (value && needs_copy_(key, *value))) copies_.set(key, value);
}

void KeyValues::write_now(const Changes& changes, bool syncs) {
  rocksdb::WriteBatch batch;
  for (const auto& [key, value] : changes) require_ok(value ? batch.Put(key, *value) : batch.Delete(key), "write to");
  rocksdb::WriteOptions options;
  options.sync = syncs;
  require_ok(database_->Write(options, &batch), "write to");
  checker_->note(*database_);
  // If the new copies find no room, the old ones must not stay in force.
  for (const auto& [key, value] : changes) copies_.empty_out(key);
  for (const auto& [key, value] : changes) update_copy(key, value);
}

void KeyValues::write(const Changes& changes, bool is_precious) {
  const std::scoped_lock lock(mutex_);
  try {
    if (trouble_.empty()) return write_now(changes, is_precious);
  } catch (const std::exception& error) {
    note_trouble(error);
  }
  if (is_precious && waiting_.size() < kMostWaiting) {
    for (const auto& [key, value] : changes) waiting_[key] = value;
    fail(Code::store_fault, "{}; the change waits in memory until it can be written", trouble_);
  }
  throw Error(Code::store_fault, trouble_);
}

void KeyValues::write_if(const std::string& key, const std::function<bool(std::string_view)>& passes,
                         const Changes& changes) {
  const std::scoped_lock lock(mutex_);
  if (const auto value = get(key); value && passes(*value)) write(changes, false);
}

void KeyValues::scrub(const std::stop_token& stop) {
  std::set<std::string> keys;
  scan({}, {}, [&](std::string_view key, std::string_view value) {
    const std::scoped_lock lock(mutex_);
    if (needs_copy_(key, value) || copies_.has(std::string(key))) keys.emplace(key);
    return !stop.stop_requested();
  });
  std::unique_lock lock(mutex_);
  for (const auto& [key, value] : copies_.read_all()) keys.insert(key);
  lock.unlock();
  for (const std::string& key : keys) {
    const std::scoped_lock copying(mutex_);
    if (trouble_.empty()) update_copy(key, get(key));
  }
  retire_copies(stop);
}

/// Removes the copies that are no longer needed, after a compaction has dropped their records' older versions.
void KeyValues::retire_copies(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  Changes unneeded = copies_.read_all();
  std::erase_if(unneeded, [&](const auto& copy) { return copy.second && needs_copy_(copy.first, *copy.second); });
  if (unneeded.empty() || !trouble_.empty()) return;
  const auto kept = database_;
  lock.unlock();

  std::atomic<bool> is_stopped = false;
  const std::stop_callback on_stop(stop, [&] { is_stopped = true; });
  rocksdb::CompactRangeOptions options;
  options.canceled = &is_stopped;
  // The next scrub tries again.
  if (!kept->CompactRange(options, nullptr, nullptr).ok()) return;

  lock.lock();
  checker_->note(*kept);
  for (const auto& [key, value] : copies_.read_all()) {
    if (unneeded.contains(key) && unneeded.at(key) == value) copies_.remove(key);
  }
}

}  // namespace fkq
