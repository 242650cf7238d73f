// Saving what can be read of a damaged RocksDB folder: its tables, then its logs.
#include <fcntl.h>

#include <algorithm>
#include <bit>
#include <functional>
#include <optional>

#include <boost/crc.hpp>
#include <boost/endian/conversion.hpp>
#include <rocksdb/sst_file_reader.h>
#include <rocksdb/write_batch.h>
#include <spdlog/spdlog.h>

#include "store/tunings/record_copies.h"
#include "store/tunings/rocks.h"
#include "store/tunings/table_blocks.h"

namespace fkq {
namespace {

namespace fs = std::filesystem;

/// Their names are numbers, so the oldest comes first.
std::vector<fs::path> files_in(const fs::path& folder, std::string_view extension) {
  std::vector<fs::path> files;
  std::error_code no_folder;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, no_folder)) {
    if (entry.path().extension() == extension) files.push_back(fs::absolute(entry));
  }
  std::ranges::sort(files, {}, [](const fs::path& file) { return std::pair(file.native().size(), file); });
  return files;
}

/// False for damage. What may pass is thrown, so that no record is given up for it.
bool is_readable(const rocksdb::Status& status) {
  if (!is_damage(status)) require_ok(status, "read");
  return status.ok();
}

/// One table file, read past its damaged blocks.
class TableReader {
 public:
  explicit TableReader(const fs::path& path) : file_(rocks_options()), is_open_(is_readable(file_.Open(path))) {}

  [[nodiscard]] bool is_whole() { return is_open_ && is_readable(file_.VerifyChecksum()); }

  /// Returns how many records could not be read, or nothing if not even their number could.
  std::optional<std::int64_t> read(const TakeRecord& take) {
    if (!is_open_) return std::nullopt;
    const auto properties = file_.GetTableProperties();
    if (!properties) return std::nullopt;
    auto unread = static_cast<std::int64_t>(properties->num_entries - properties->num_deletions);
    for (std::optional<std::string> start = ""; start;) {
      std::string reached = *start;
      const auto cursor = seek(reached);
      for (; cursor->Valid(); cursor->Next()) {
        take(cursor->key().ToStringView(), cursor->value().ToStringView());
        reached = cursor->key().ToStringView();
        --unread;
      }
      start = is_readable(cursor->status()) ? std::nullopt : find_readable_after(reached);
    }
    return std::max<std::int64_t>(unread, 0);
  }

 private:
  std::unique_ptr<rocksdb::Iterator> seek(const std::string& key) {
    std::unique_ptr<rocksdb::Iterator> cursor(file_.NewIterator({}));
    cursor->Seek(key);
    return cursor;
  }

  /// A cursor cannot step over a bad block. So this works out, a byte at a time, the least key after `reached` that
  /// can be sought.
  std::optional<std::string> find_readable_after(const std::string& reached) {
    // Our keys differ within this many bytes.
    constexpr std::size_t kLongestPrefix = 40;
    constexpr int kByteValues = 256;
    std::optional<std::string> least;
    for (std::string prefix; prefix.size() < kLongestPrefix;) {
      int byte = 0;
      for (; byte < kByteValues; ++byte) {
        const std::string key = prefix + static_cast<char>(byte);
        if (key <= reached || !is_readable(seek(key)->status())) continue;
        least = key;
        break;
      }
      if (byte == 0) break;
      prefix += static_cast<char>(byte - 1);
    }
    return least;
  }

  rocksdb::SstFileReader file_;
  bool is_open_;
};

/// A database that knows which version of a record is the last, and which records are deleted: the damaged one if its
/// manifest is whole, or else one in `scratch`, if given, with the same tables and a new manifest. Null if there is
/// neither.
std::unique_ptr<rocksdb::DB> open_for_versions(const fs::path& damaged, const fs::path& scratch) {
  if (RocksChecker(damaged).is_manifest_whole()) {
    if (auto database = open_rocks_leniently(damaged)) return database;
  }
  const std::vector<fs::path> tables = files_in(damaged, ".sst");
  const auto is_whole = [](const fs::path& table) { return TableReader(table).is_whole(); };
  if (scratch.empty() || tables.empty() || !std::ranges::all_of(tables, is_whole)) return nullptr;
  fs::create_directories(scratch);
  for (const fs::path& table : tables) fs::create_symlink(table, scratch / table.filename());
  return is_readable(rocksdb::RepairDB(scratch.string(), rocks_options())) ? open_rocks_leniently(scratch) : nullptr;
}

/// The new database is flushed before it counts.
rocksdb::WriteOptions without_log() {
  rocksdb::WriteOptions options;
  options.disableWAL = true;
  return options;
}

void restore(rocksdb::DB& fresh, std::string_view key, std::optional<std::string_view> value) {
  require_ok(value ? fresh.Put(without_log(), key, *value) : fresh.Delete(without_log(), key), "write to");
}

/// Returns a sentence for each file that has lost something.
std::string copy_tables(const fs::path& damaged, const fs::path& scratch, rocksdb::DB& fresh) {
  const auto versions = open_for_versions(damaged, scratch);
  const auto save = [&](std::string_view key, std::optional<std::string_view> found) {
    std::string last;
    const rocksdb::Status status = versions ? versions->Get({}, key, &last) : rocksdb::Status::Corruption();
    if (!status.IsNotFound()) restore(fresh, key, is_readable(status) ? std::string_view(last) : found);
  };
  std::string losses;
  for (const fs::path& table : files_in(damaged, ".sst")) {
    const std::string name = table.filename();
    // It is read twice. Our reader sees deletions and needs no footer, and RocksDB's gets past a damaged block.
    const std::int64_t kept = read_leading_records(File::open(table, O_RDONLY, Code::store_fault).read_rest(), save);
    const auto unread = TableReader(table).read(save);
    if (!unread) losses += fmt::format("Any records after the first {} of {} are lost. ", kept, name);
    if (unread.value_or(0) > 0) losses += fmt::format("{} records of {} are lost. ", *unread, name);
  }
  return losses;
}

/// A log is a row of blocks, and a batch is cut into fragments that fit them. Each fragment starts with a checksum of 4
/// bytes, a length of 2, and a type of 1. A block's end is padded if it has no room for such a header.
constexpr std::int64_t kLogBlockBytes = 32 << 10;
constexpr std::size_t kLengthOffset = 4;
constexpr std::size_t kTypeOffset = 6;
constexpr std::size_t kFragmentHeaderBytes = 7;

struct Fragment {
  enum class Type : std::uint8_t { whole = 1, first, middle, last };

  Type type;
  std::string_view bytes;
};

/// CRC-32C, masked as RocksDB stores it.
std::uint32_t log_checksum(std::string_view bytes) {
  constexpr std::uint32_t kPolynomial = 0x1edc6f41;
  constexpr int kMaskRotation = 15;
  constexpr std::uint32_t kMaskOffset = 0xa282ead8;
  boost::crc_optimal<32, kPolynomial, ~0U, ~0U, true, true> crc;
  crc.process_bytes(bytes.data(), bytes.size());
  return std::rotr<std::uint32_t>(crc.checksum(), kMaskRotation) + kMaskOffset;
}

/// The one at the start of `rest`, if it is whole.
std::optional<Fragment> fragment_at(std::string_view rest) {
  const auto* const header = reinterpret_cast<const unsigned char*>(rest.data());
  const std::size_t length = boost::endian::load_little_u16(header + kLengthOffset);
  const auto type = static_cast<Fragment::Type>(header[kTypeOffset]);
  if (type < Fragment::Type::whole || type > Fragment::Type::last || kFragmentHeaderBytes + length > rest.size())
    return std::nullopt;
  if (log_checksum(rest.substr(kTypeOffset, 1 + length)) != boost::endian::load_little_u32(header)) return std::nullopt;
  return Fragment{type, rest.substr(kFragmentHeaderBytes, length)};
}

/// Calls back with the bytes of each whole `rocksdb::WriteBatch`, in order. Returns how many bytes were damaged.
/// RocksDB's own reader gives up the rest of a block for one bad byte.
std::int64_t for_each_batch_in_log(const File& log, const std::function<void(const std::string&)>& take) {
  using Type = Fragment::Type;
  std::int64_t damaged_bytes = 0;
  // Empty after damage, until the next batch begins.
  std::optional<std::string> batch;
  for (std::int64_t start = 0; start < log.size(); start += kLogBlockBytes) {
    const std::string block = log.read_at(start, std::min(kLogBlockBytes, log.size() - start));
    for (std::string_view rest = block; rest.size() >= kFragmentHeaderBytes;) {
      const auto fragment = fragment_at(rest);
      if (!fragment) {
        batch.reset();
        rest.remove_prefix(1);
        ++damaged_bytes;
        continue;
      }
      rest.remove_prefix(kFragmentHeaderBytes + fragment->bytes.size());
      if (fragment->type == Type::whole || fragment->type == Type::first) batch.emplace();
      if (!batch) continue;
      batch->append(fragment->bytes);
      if (fragment->type == Type::whole || fragment->type == Type::last) take(*batch);
    }
  }
  return damaged_bytes;
}

/// Returns a sentence for each file that has lost something.
std::string replay_logs(const fs::path& damaged, rocksdb::DB& fresh) {
  const auto apply = [&](const std::string& bytes) {
    rocksdb::WriteBatch batch(bytes);
    require_ok(fresh.Write(without_log(), &batch), "write to");
  };
  std::string losses;
  for (const fs::path& log : files_in(damaged, ".log")) {
    if (const std::int64_t bytes = for_each_batch_in_log(File::open(log, O_RDONLY, Code::store_fault), apply))
      losses += fmt::format("The changes in {} bytes of {} are lost. ", bytes, log.filename().string());
  }
  return losses;
}

/// Returns a sentence for each file that has lost something.
std::string salvage_into(rocksdb::DB& fresh, const fs::path& damaged, const fs::path& scratch) {
  std::string losses = copy_tables(damaged, scratch, fresh);
  losses += replay_logs(damaged, fresh);
  for (const auto& [key, value] : RecordCopies(damaged).read_all()) restore(fresh, key, value);
  return losses;
}

}  // namespace

std::string salvage_rocks(const fs::path& damaged, const fs::path& fresh) {
  const auto database = open_rocks(fresh);
  const fs::path scratch = fresh / "scratch";
  const std::string losses = salvage_into(*database, damaged, scratch);
  fs::remove_all(scratch);
  RecordCopies copies(fresh);
  for (const auto& [key, value] : RecordCopies(damaged).read_all()) copies.set(key, value);
  require_ok(database->Flush({}), "write to");
  return losses + "All that could be read was kept, and pins and bans were restored from their copies.";
}

std::shared_ptr<rocksdb::DB> salvage_in_memory(const fs::path& damaged) try {
  struct InMemory {
    std::unique_ptr<rocksdb::Env> files{rocksdb::NewMemEnv(rocksdb::Env::Default())};
    std::unique_ptr<rocksdb::DB> database;
  };
  const auto whole = std::make_shared<InMemory>();
  rocksdb::Options options = rocks_options();
  options.env = whole->files.get();
  whole->database = open_rocks("/tunings", options);
  salvage_into(*whole->database, damaged, {});
  return {whole, whole->database.get()};
} catch (const std::exception& error) {
  spdlog::error("the damaged tuning store cannot be read: {}", error.what());
  return nullptr;
}

}  // namespace fkq
