// What every use of RocksDB here shares.
#pragma once

#include <filesystem>
#include <memory>

#include <rocksdb/db.h>

namespace fkq {

rocksdb::Options rocks_options();

/// Whether it tells of bad or missing files, and not of something that may pass.
bool is_damage(const rocksdb::Status& status);
/// Fails with `Damage` or `Code::store_fault`. `doing` completes "cannot ... the tuning store".
void require_ok(const rocksdb::Status& status, std::string_view doing);

std::unique_ptr<rocksdb::DB> open_rocks(const std::filesystem::path& folder);
/// For reading only, and past whatever damage RocksDB can pass. Null if it cannot be opened even so.
std::unique_ptr<rocksdb::DB> open_rocks_leniently(const std::filesystem::path& folder);

}  // namespace fkq
