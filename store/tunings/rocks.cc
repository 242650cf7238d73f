#include "store/tunings/rocks.h"

#include <rocksdb/table.h>

#include "store/durable/damage.h"

namespace fkq {
namespace {

/// RocksDB's own logger aborts the process once a write to its file has failed. Errors reach us as statuses anyway.
class SilentLogger final : public rocksdb::Logger {
 public:
  using Logger::Logv;
  void Logv(const char* /*format*/, va_list /*values*/) override {}
};

}  // namespace

rocksdb::Options rocks_options() {
  rocksdb::Options options;
  options.create_if_missing = true;
  options.info_log = std::make_shared<SilentLogger>();
  options.stats_dump_period_sec = 0;
  options.stats_persist_period_sec = 0;
  options.write_buffer_size = 8 << 20;
  // Salvage may read a table into memory.
  options.target_file_size_base = 8 << 20;
  options.max_open_files = 64;
  options.max_file_opening_threads = 1;
  options.allow_fallocate = false;
  // By default, all that follows a bad record in the log is dropped in silence.
  options.wal_recovery_mode = rocksdb::WALRecoveryMode::kTolerateCorruptedTailRecords;
  // Pinned, so that the RocksDB of an older distribution still reads what a newer one wrote.
  rocksdb::BlockBasedTableOptions table;
  table.format_version = 5;
  // table_blocks.cc finds the blocks' ends by it.
  table.checksum = rocksdb::kXXH3;
  options.table_factory.reset(rocksdb::NewBlockBasedTableFactory(table));
  return options;
}

bool is_damage(const rocksdb::Status& status) {
  const bool lacks_a_file = status.ToString().find("No such file") != std::string::npos;
  return status.IsCorruption() || status.IsInvalidArgument() || status.IsNotSupported() || lacks_a_file;
}

void require_ok(const rocksdb::Status& status, std::string_view doing) {
  if (status.ok()) return;
  const std::string message = fmt::format("cannot {} the tuning store: {}", doing, status.ToString());
  if (is_damage(status)) throw Damage(message);
  throw Error(Code::store_fault, message);
}

std::unique_ptr<rocksdb::DB> open_rocks(const std::filesystem::path& folder, const rocksdb::Options& options) {
  rocksdb::DB* opened = nullptr;
  require_ok(rocksdb::DB::Open(options, folder.string(), &opened), "open");
  return std::unique_ptr<rocksdb::DB>(opened);
}

std::unique_ptr<rocksdb::DB> open_rocks_leniently(const std::filesystem::path& folder) {
  rocksdb::Options options = rocks_options();
  options.create_if_missing = false;
  options.paranoid_checks = false;
  options.wal_recovery_mode = rocksdb::WALRecoveryMode::kSkipAnyCorruptedRecords;
  rocksdb::DB* opened = nullptr;
  if (!rocksdb::DB::OpenForReadOnly(options, folder.string(), &opened).ok()) return nullptr;
  return std::unique_ptr<rocksdb::DB>(opened);
}

}  // namespace fkq
