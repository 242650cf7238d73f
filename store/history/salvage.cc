// Saving what can be read of a damaged history. Its rows are read straight from the pages, as
// https://sqlite.org/fileformat2.html lays them out.
#include <fcntl.h>

#include <algorithm>
#include <array>
#include <bit>

#include "store/file/file.h"
#include "store/history/schema.h"

namespace fkq {
namespace {

/// An INTEGER PRIMARY KEY is null among the `columns`: its value is the `rowid`.
using TakeRow = std::function<void(std::int64_t rowid, std::vector<json::value> columns)>;

/// SQLite's default, which a database in WAL mode cannot change.
constexpr std::uint64_t kPageBytes = 4096;
constexpr std::uint64_t kLeafHeaderBytes = 8;
constexpr std::uint64_t kPageNumberBytes = 4;
/// The first byte of an inner page of an index or a table, and of an index's leaf.
constexpr std::array<char, 3> kPagesWithoutRows = {2, 5, 10};
/// How much of a row can lie in its leaf. The rest goes to a chain of overflow pages.
constexpr std::uint64_t kMostLocalBytes = kPageBytes - 35;
constexpr std::uint64_t kFewestLocalBytes = (kPageBytes - 12) * 32 / 255 - 23;
/// No row of ours is longer.
constexpr std::uint64_t kLongestRow = 1 << 20;

/// The serial types of a column. Those from 1 to 6 are integers, and the odd ones from 13 are text.
constexpr std::array<std::uint64_t, 7> kIntegerBytes = {0, 1, 2, 3, 4, 6, 8};
constexpr std::uint64_t kNullType = 0;
constexpr std::uint64_t kRealType = 7;
constexpr std::uint64_t kZeroType = 8;
constexpr std::uint64_t kOneType = 9;
constexpr std::uint64_t kEmptyTextType = 13;

struct Malformed : std::exception {};

/// Takes big-endian values from the front of some bytes. Throws `Malformed` at their end.
class Bytes {
 public:
  explicit Bytes(std::string_view bytes) : rest_(bytes) {}

  [[nodiscard]] std::size_t left() const { return rest_.size(); }

  std::string_view take(std::uint64_t count) {
    if (count > rest_.size()) throw Malformed();
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }

  std::uint64_t take_unsigned(std::uint64_t count) {
    std::uint64_t value = 0;
    for (const char byte : take(count)) value = value << 8 | static_cast<unsigned char>(byte);
    return value;
  }

  std::int64_t take_signed(std::uint64_t count) {
    const std::uint64_t unused_bits = 64 - 8 * count;
    return static_cast<std::int64_t>(take_unsigned(count) << unused_bits) >> unused_bits;
  }

  /// Seven bits a byte while the top bit is set, and eight in the ninth.
  std::uint64_t take_varint() {
    std::uint64_t value = 0;
    for (int length = 1; length < 9; ++length) {
      const std::uint64_t byte = take_unsigned(1);
      value = value << 7 | (byte & 0x7f);
      if (byte < 0x80) return value;
    }
    return value << 8 | take_unsigned(1);
  }

 private:
  std::string_view rest_;
};

json::value take_column(Bytes& values, std::uint64_t type) {
  if (type == kNullType) return nullptr;
  if (type < kIntegerBytes.size()) return values.take_signed(kIntegerBytes.at(type));
  if (type == kRealType) return std::bit_cast<double>(values.take_unsigned(sizeof(double)));
  if (type == kZeroType || type == kOneType) return static_cast<std::int64_t>(type - kZeroType);
  if (type < kEmptyTextType || type % 2 == 0) throw Malformed();
  return json::string(values.take((type - kEmptyTextType) / 2));
}

std::vector<json::value> columns_of(std::string_view record) {
  Bytes values(record);
  Bytes types(values.take(Bytes(record).take_varint()));
  types.take_varint();
  std::vector<json::value> columns;
  while (types.left() > 0) columns.push_back(take_column(values, types.take_varint()));
  if (values.left() > 0) throw Malformed();
  return columns;
}

/// Pages count from 1. The last may be cut short.
std::string read_page(const File& file, std::uint64_t number) {
  const auto size = static_cast<std::uint64_t>(file.size());
  const std::uint64_t start = (number - 1) * kPageBytes;
  if (number == 0 || start >= size) throw Malformed();
  return file.read_at(static_cast<std::int64_t>(start), static_cast<std::int64_t>(std::min(kPageBytes, size - start)));
}

std::string take_record(const File& file, Bytes& cell, std::uint64_t length) {
  constexpr std::uint64_t kOverflowBytes = kPageBytes - kPageNumberBytes;
  if (length <= kMostLocalBytes) return std::string(cell.take(length));
  if (length > kLongestRow) throw Malformed();
  const std::uint64_t surplus = kFewestLocalBytes + (length - kFewestLocalBytes) % kOverflowBytes;
  std::string record(cell.take(surplus <= kMostLocalBytes ? surplus : kFewestLocalBytes));
  for (std::uint64_t next = cell.take_unsigned(kPageNumberBytes); record.size() < length;) {
    const std::string page = read_page(file, next);
    Bytes overflow(page);
    next = overflow.take_unsigned(kPageNumberBytes);
    record += overflow.take(std::min(kOverflowBytes, length - record.size()));
  }
  return record;
}

/// Says whether the cell is well formed.
bool read_cell(const File& file, Bytes cell, const TakeRow& take) try {
  const std::uint64_t length = cell.take_varint();
  const auto rowid = static_cast<std::int64_t>(cell.take_varint());
  take(rowid, columns_of(take_record(file, cell, length)));
  return true;
} catch (const Malformed&) {
  return false;
}

/// The offsets of the cells follow the header, up to the first cell at most. Their count may be damaged, so it is not
/// used: what lies past them is no offset of a well-formed cell.
void read_leaf(const File& file, std::string_view page, const TakeRow& take) {
  constexpr std::uint64_t kOffsetBytes = 2;
  std::uint64_t first_cell = page.size();
  for (std::uint64_t at = kLeafHeaderBytes; at + kOffsetBytes <= first_cell; at += kOffsetBytes) {
    const std::uint64_t offset = Bytes(page.substr(at)).take_unsigned(kOffsetBytes);
    if (offset > at && offset < page.size() && read_cell(file, Bytes(page.substr(offset)), take))
      first_cell = std::min(first_cell, offset);
  }
}

/// Finds every row of every table that is well formed, without saying which table it is of. It relies on no header
/// and on no tree, so damage hides only the rows that it hits. SQLite stops at the first bad page, and distributions
/// ship its recovery only inside its shell.
void for_each_row_in_pages(const File& file, const TakeRow& take) {
  const std::uint64_t pages = (file.size() + kPageBytes - 1) / kPageBytes;
  // The first page holds the schema.
  for (std::uint64_t number = 2; number <= pages; ++number) {
    const std::string page = read_page(file, number);
    if (std::ranges::count(kPagesWithoutRows, page[0]) == 0) read_leaf(file, page, take);
  }
}

constexpr std::size_t kWordColumns = 2;
constexpr std::size_t kProblemColumns = 3;
constexpr std::size_t kRunColumns = 14;

/// The tables differ in their number of columns. Those without an id are made anew.
void insert_found_row(Sqlite& database, std::int64_t rowid, std::vector<json::value> columns) {
  if (columns.size() < kWordColumns || !columns[0].is_null()) return;
  const bool is_text = std::all_of(columns.begin() + 1, columns.end(), std::mem_fn(&json::value::is_string));
  columns[0] = rowid;
  // Rows from format 1 lack their count.
  if (columns.size() == kRunColumns - 1) columns.emplace_back(1);
  if (columns.size() == kRunColumns) {
    database.run("INSERT OR IGNORE INTO runs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", columns);
  } else if (columns.size() == kProblemColumns && is_text) {
    database.run("INSERT OR IGNORE INTO problems VALUES (?, ?, ?)", columns);
  } else if (columns.size() == kWordColumns && is_text) {
    database.run("INSERT OR IGNORE INTO words VALUES (?, ?)", columns);
  }
}

/// Otherwise a later word or problem would get the number of a lost one, and show in the old rows. None has number 0.
void unlink_lost_text(Sqlite& database) {
  database.run("UPDATE runs SET problem = 0 WHERE problem NOT IN (SELECT id FROM problems)");
  for (const char* column : {"name", "state", "device", "choice", "source", "error_code"})
    database.run(fmt::format("UPDATE runs SET {0} = 0 WHERE {0} NOT IN (SELECT id FROM words)", column));
}

/// Brings the rows in SQLite's log into the file, if the damage allows.
void fold_in_log(const std::filesystem::path& path) try {
  Sqlite database(path, Sqlite::Access::write);
  database.script("PRAGMA writable_schema = ON; PRAGMA wal_checkpoint");
} catch (const Damage&) {
  return;
}

void remove_database(const std::filesystem::path& path) {
  for (const char* suffix : {"", "-wal", "-shm", "-journal"}) std::filesystem::remove(path.string() + suffix);
}

}  // namespace

std::int64_t salvage_history(const std::filesystem::path& damaged, const std::filesystem::path& fresh,
                             const std::function<void()>& on_progress) try {
  remove_database(fresh);
  fold_in_log(damaged);
  Sqlite database = open_history(fresh);
  database.script("PRAGMA journal_mode = DELETE; BEGIN");
  for_each_row_in_pages(File::open(damaged, O_RDONLY, Code::store_fault),
                        [&](std::int64_t rowid, std::vector<json::value> columns) {
                          insert_found_row(database, rowid, std::move(columns));
                          on_progress();
                        });
  database.run("DELETE FROM runs WHERE NOT " + is_sound_run());
  unlink_lost_text(database);
  database.script("COMMIT");
  return database.integer("SELECT coalesce(sum(count), 0) FROM runs");
} catch (const std::exception&) {
  remove_database(fresh);
  throw;
}

}  // namespace fkq
