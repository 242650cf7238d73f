// A RocksDB folder: opening it, noticing damage to it, and saving what can be read.
#pragma once

#include <filesystem>
#include <memory>

#include <rocksdb/db.h>

#include "store/durable/durable.h"

namespace fkq {

rocksdb::Options rocks_options();

/// Whether it tells of bad or missing files, and not of something that may pass.
bool is_damage(const rocksdb::Status& status);
/// Fails with `Damage` or `Code::store_fault`. `doing` completes "cannot ... the tuning store".
void require_ok(const rocksdb::Status& status, std::string_view doing);

std::unique_ptr<rocksdb::DB> open_rocks(const std::filesystem::path& folder,
                                        const rocksdb::Options& options = rocks_options());
/// For reading only, and past whatever damage RocksDB can pass. Null if it cannot be opened even so.
std::unique_ptr<rocksdb::DB> open_rocks_leniently(const std::filesystem::path& folder);

/// Keeps two files in the folder: WATERMARK has the number of the last change, and FINGERPRINT the name, length and
/// hash of the manifest. RocksDB takes a manifest with a bad end for an older one, and deletes the newer tables.
class RocksChecker {
 public:
  explicit RocksChecker(const std::filesystem::path& folder) : folder_(folder), watermark_(folder / "WATERMARK") {}

  /// After each change. It never fails.
  void note(const rocksdb::DB& database);

  [[nodiscard]] bool is_manifest_whole() const;
  /// Reads every file, and changes none. Fails with `Damage`, or with `Code::store_fault` if it cannot tell.
  void require_whole() const;

 private:
  [[nodiscard]] std::string manifest_name() const;

  std::filesystem::path folder_;
  Watermark watermark_;
  std::pair<std::string, std::uintmax_t> noted_manifest_;
};

/// Makes a database in `fresh` of the readable records and the `RecordCopies` in `damaged`, which stays as it is.
/// Returns a sentence about what is lost. RocksDB's own repair will not do: it drops a whole table for one bad block.
std::string salvage_rocks(const std::filesystem::path& damaged, const std::filesystem::path& fresh);
/// The same without writing to the disk. Null if it fails.
std::shared_ptr<rocksdb::DB> salvage_in_memory(const std::filesystem::path& damaged);

}  // namespace fkq
