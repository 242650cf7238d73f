// Noticing damage to a RocksDB folder, also where RocksDB would not.
#include <fcntl.h>
#include <xxhash.h>

#include <algorithm>
#include <fstream>
#include <sstream>

#include "store/durable/damage.h"
#include "store/tunings/rocks.h"

namespace fkq {
namespace {

namespace fs = std::filesystem;

constexpr const char* kFingerprint = "FINGERPRINT";

std::uint64_t hash_of_start(const fs::path& path, std::uintmax_t bytes) {
  const std::string start = File::open(path, O_RDONLY, Code::store_fault).read_at(0, static_cast<std::int64_t>(bytes));
  return XXH3_64bits(start.data(), start.size());
}

bool holds_records(const fs::directory_entry& file) {
  return (file.path().extension() == ".sst" || file.path().extension() == ".log") && file.file_size() > 0;
}

}  // namespace

std::string RocksChecker::manifest_name() const {
  std::string name;
  std::ifstream(folder_ / "CURRENT") >> name;
  return name;
}

void RocksChecker::note(const rocksdb::DB& database) try {
  watermark_.set(static_cast<std::int64_t>(database.GetLatestSequenceNumber()));
  const std::string name = manifest_name();
  const std::uintmax_t bytes = fs::file_size(folder_ / name);
  if (noted_manifest_ == std::pair(name, bytes)) return;
  write_checked(folder_ / kFingerprint, fmt::format("{} {} {}", name, bytes, hash_of_start(folder_ / name, bytes)),
                Flush::no);
  noted_manifest_ = {name, bytes};
} catch (const std::exception&) {
  // A manifest only grows, so the older fingerprint stays true.
  return;
}

bool RocksChecker::is_manifest_whole() const {
  std::string name;
  std::uintmax_t bytes = 0;
  std::uint64_t hash = 0;
  std::istringstream(read_checked(folder_ / kFingerprint).value_or("")) >> name >> bytes >> hash;
  if (name.empty() || name != manifest_name()) return true;
  const fs::path manifest = folder_ / name;
  return fs::exists(manifest) && fs::file_size(manifest) >= bytes && hash_of_start(manifest, bytes) == hash;
}

void RocksChecker::require_whole() const {
  if (!fs::exists(folder_)) return;
  if (!fs::is_directory(folder_)) throw Damage("it is not a folder");
  if (!fs::exists(folder_ / "CURRENT")) {
    // RocksDB would take the folder for a new one, and delete the tables in it.
    if (watermark_.get() > 0 || std::ranges::any_of(fs::directory_iterator(folder_), holds_records))
      throw Damage("CURRENT is missing");
    return;
  }
  if (!is_manifest_whole()) throw Damage("its manifest has changed or is cut short");
  rocksdb::DB* opened = nullptr;
  require_ok(rocksdb::DB::OpenForReadOnly(rocks_options(), folder_.string(), &opened), "open");
  const std::unique_ptr<rocksdb::DB> database(opened);
  require_ok(database->VerifyChecksum(), "read");
  const std::int64_t missing = watermark_.get() - static_cast<std::int64_t>(database->GetLatestSequenceNumber());
  if (missing > 0) throw Damage(fmt::format("its log lacks the last {} changes", missing));
}

}  // namespace fkq
