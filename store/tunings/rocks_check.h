// Noticing damage to a RocksDB folder, also where RocksDB would not.
#pragma once

#include "store/durable/durable.h"
#include "store/tunings/rocks.h"

namespace fkq {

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
  void note_manifest();
  [[nodiscard]] std::string manifest_name() const;

  std::filesystem::path folder_;
  Watermark watermark_;
  std::pair<std::string, std::uintmax_t> noted_manifest_;
};

}  // namespace fkq
