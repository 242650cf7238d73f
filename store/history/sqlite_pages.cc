#include "store/history/sqlite_pages.h"

#include <algorithm>
#include <array>
#include <bit>

namespace fkq {
namespace {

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

}  // namespace

void for_each_row_in_pages(const File& file, const TakeRow& take) {
  const std::uint64_t pages = (file.size() + kPageBytes - 1) / kPageBytes;
  // The first page holds the schema.
  for (std::uint64_t number = 2; number <= pages; ++number) {
    const std::string page = read_page(file, number);
    if (std::ranges::count(kPagesWithoutRows, page[0]) == 0) read_leaf(file, page, take);
  }
}

}  // namespace fkq
