#include "store/key_values.h"

#include <algorithm>
#include <fstream>

#include <rocksdb/db.h>
#include <rocksdb/table.h>
#include <rocksdb/write_batch.h>
#include <spdlog/spdlog.h>

#include "store/damage.h"

namespace fkq {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kMostWaiting = 20'000;

void check(const rocksdb::Status& status, std::string_view doing) {
  if (status.ok()) return;
  const std::string message = fmt::format("cannot {} the tuning store: {}", doing, status.ToString());
  const bool lacks_a_file = message.find("No such file") != std::string::npos;
  if (status.IsCorruption() || status.IsInvalidArgument() || status.IsNotSupported() || lacks_a_file)
    throw Damage(message);
  throw Error(Code::store_fault, message);
}

rocksdb::Options options() {
  rocksdb::Options options;
  options.create_if_missing = true;
  options.keep_log_file_num = 2;
  options.max_log_file_size = 1 << 20;
  options.stats_dump_period_sec = 0;
  options.stats_persist_period_sec = 0;
  options.write_buffer_size = 8 << 20;
  options.max_open_files = 64;
  options.allow_fallocate = false;
  // Pinned, so that the RocksDB of an older distribution still reads what a newer one wrote.
  rocksdb::BlockBasedTableOptions table;
  table.format_version = 5;
  options.table_factory.reset(rocksdb::NewBlockBasedTableFactory(table));
  return options;
}

std::optional<int> read_format(const fs::path& folder) {
  int format = 0;
  return std::ifstream(folder / "FORMAT") >> format ? std::optional(format) : std::nullopt;
}

void write_format(const fs::path& folder, int format) {
  fs::create_directories(folder);
  if (!(std::ofstream(folder / "FORMAT.new") << format << '\n').flush()) {
    fail_with_errno(Code::store_fault, "cannot write in " + folder.string());
  }
  fs::rename(folder / "FORMAT.new", folder / "FORMAT");
}

/// RocksDB would take such a folder for a new one, and delete the tables in it.
void require_whole(const fs::path& folder) {
  if (!fs::exists(folder)) return;
  if (!fs::is_directory(folder)) throw Damage("it is not a folder");
  if (std::ifstream(folder / "FORMAT") && !read_format(folder)) throw Damage("FORMAT does not hold a number");
  const auto holds_data = [](const fs::directory_entry& file) {
    return (file.path().extension() == ".sst" || file.path().extension() == ".log") && file.file_size() > 0;
  };
  if (!fs::exists(folder / "CURRENT") && std::ranges::any_of(fs::directory_iterator(folder), holds_data))
    throw Damage("CURRENT is missing");
}

}  // namespace

void KeyValues::require_readable(const fs::path& folder, int format) {
  if (const auto found = read_format(folder); found > format) {
    fail(Code::store_fault, "{} has format {}, from a newer fkq; this one reads up to format {}", folder.string(),
         *found, format);
  }
}

KeyValues::KeyValues(fs::path folder, int format) : folder_(std::move(folder)), format_(format) {
  require_readable(folder_, format_);
  open();
  if (!trouble_.empty()) spdlog::error("{}", trouble_);
}

KeyValues::~KeyValues() {
  recover();
  if (!waiting_.empty()) spdlog::error("{} records of the tuning store are lost: {}", waiting_.size(), trouble_);
}

void KeyValues::open_for_writing() {
  require_whole(folder_);
  if (!fs::exists(folder_ / "FORMAT")) write_format(folder_, format_);
  rocksdb::DB* opened = nullptr;
  check(rocksdb::DB::Open(options(), folder_.string(), &opened), "open");
  database_.reset(opened);
}

void KeyValues::open() {
  database_.reset();
  try {
    try {
      open_for_writing();
    } catch (const Damage& damage) {
      move_aside(folder_, damage);
      open_for_writing();
    }
    trouble_.clear();
    if (!waiting_.empty()) write_locked(waiting_, true);
    waiting_.clear();
  } catch (const std::exception& error) {
    trouble_ = error.what();
    if (on_trouble_) on_trouble_();
    rocksdb::DB* opened = nullptr;
    if (!database_ && rocksdb::DB::OpenForReadOnly(options(), folder_.string(), &opened).ok()) database_.reset(opened);
  }
}

void KeyValues::recover() {
  const std::scoped_lock lock(mutex_);
  // A scan on another thread keeps the database open.
  if (trouble_.empty() || database_.use_count() > 1) return;
  open();
  if (trouble_.empty()) spdlog::info("the tuning store is being written again");
}

void KeyValues::on_trouble(std::function<void()> callback) {
  const std::scoped_lock lock(mutex_);
  on_trouble_ = std::move(callback);
}

std::string KeyValues::trouble() const {
  const std::scoped_lock lock(mutex_);
  return trouble_;
}

std::shared_ptr<rocksdb::DB> KeyValues::database() {
  const std::scoped_lock lock(mutex_);
  if (!database_) throw Error(Code::store_fault, trouble_);
  return database_;
}

void KeyValues::check_read(const rocksdb::Status& status) try { check(status, "read"); } catch (const Damage& damage) {
  const std::scoped_lock lock(mutex_);
  if (!database_) throw;
  database_.reset();
  move_aside(folder_, damage);
  open();
  throw;
}

std::optional<std::string> KeyValues::get(const std::string& key) {
  if (const std::scoped_lock lock(mutex_); waiting_.contains(key)) return waiting_.at(key);
  std::string value;
  const rocksdb::Status status = database()->Get({}, key, &value);
  if (status.IsNotFound()) return std::nullopt;
  check_read(status);
  return value;
}

void KeyValues::scan(std::string_view prefix, std::string_view start, const Visit& visit) {
  rocksdb::Status status;
  {
    const auto kept = database();
    const std::unique_ptr<rocksdb::Iterator> cursor(kept->NewIterator({}));
    cursor->Seek(std::max(prefix, start));
    while (cursor->Valid() && cursor->key().starts_with(prefix) &&
           visit(cursor->key().ToStringView(), cursor->value().ToStringView())) {
      cursor->Next();
    }
    status = cursor->status();
  }
  check_read(status);
}

void KeyValues::write_locked(const Changes& changes, bool syncs) {
  rocksdb::WriteBatch batch;
  for (const auto& [key, value] : changes) check(value ? batch.Put(key, *value) : batch.Delete(key), "write to");
  rocksdb::WriteOptions options;
  options.sync = syncs;
  check(database_->Write(options, &batch), "write to");
}

void KeyValues::write(const Changes& changes, bool is_precious) {
  const std::scoped_lock lock(mutex_);
  try {
    if (trouble_.empty()) return write_locked(changes, is_precious);
  } catch (const Error& error) {
    trouble_ = error.what();
    if (on_trouble_) on_trouble_();
  }
  if (is_precious && waiting_.size() < kMostWaiting) {
    for (const auto& [key, value] : changes) waiting_[key] = value;
  }
  throw Error(Code::store_fault, trouble_);
}

}  // namespace fkq
