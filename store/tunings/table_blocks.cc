// A table starts with its blocks of records, in the order of their keys. After each block come a byte that names its
// compression, and a checksum of 4 bytes. Unpacked, a block has its entries, some offsets of 4 bytes, and their number.
// An entry has three varints: the bytes that its key shares with the one before, the key's other bytes, and the
// value's. Those bytes follow. A key ends with a type of 1 byte and a sequence number of 7.
#include "store/tunings/table_blocks.h"

#include <snappy.h>
#include <xxhash.h>

#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <boost/endian/conversion.hpp>

namespace fkq {
namespace {

enum class Compression : std::uint8_t { none, snappy };
enum class EntryType : std::uint8_t { deletion, value };

constexpr std::size_t kWordBytes = 4;
constexpr std::size_t kTrailerBytes = 1 + kWordBytes;
constexpr std::size_t kKeyTagBytes = 8;

struct TableEntry {
  std::string key;
  EntryType type;
  std::string_view value;
};

std::uint32_t word_at(std::string_view bytes, std::size_t offset) {
  return boost::endian::load_little_u32(reinterpret_cast<const unsigned char*>(bytes.data() + offset));
}

/// Removes the block at the start of `rest`, and returns it unpacked. Only its checksum shows where it ends.
std::optional<std::string> take_block(std::string_view& rest) {
  constexpr std::uint32_t kCompressionFactor = 0x6b9083d9;
  const std::unique_ptr<XXH3_state_t, decltype(&XXH3_freeState)> hash(XXH3_createState(), XXH3_freeState);
  XXH3_64bits_reset(hash.get());
  for (std::size_t end = 1, hashed = 0; end + kTrailerBytes <= rest.size(); ++end) {
    const auto compression = static_cast<Compression>(rest[end]);
    if (compression > Compression::snappy) continue;
    XXH3_64bits_update(hash.get(), rest.data() + hashed, end - hashed);
    hashed = end;
    const auto checksum = static_cast<std::uint32_t>(XXH3_64bits_digest(hash.get()));
    if ((checksum ^ (static_cast<std::uint32_t>(compression) * kCompressionFactor)) != word_at(rest, end + 1)) continue;

    const std::string stored(rest.substr(0, end));
    std::string block = stored;
    if (compression == Compression::snappy && !snappy::Uncompress(stored.data(), stored.size(), &block))
      return std::nullopt;
    rest.remove_prefix(end + kTrailerBytes);
    return block;
  }
  return std::nullopt;
}

/// Too large for any length if `rest` ends first.
std::size_t take_varint(std::string_view& rest) {
  constexpr int kDigitBits = 7;
  constexpr unsigned kMoreFollow = 1U << kDigitBits;
  std::size_t number = 0;
  for (int shift = 0; !rest.empty() && shift < 32; shift += kDigitBits) {
    const auto digit = static_cast<unsigned char>(rest.front());
    rest.remove_prefix(1);
    number |= std::size_t{digit % kMoreFollow} << shift;
    if (digit < kMoreFollow) return number;
  }
  return std::string_view::npos;
}

/// None for a block of another kind, such as the index.
std::vector<TableEntry> entries_of(std::string_view block) {
  if (block.size() < kWordBytes) return {};
  const std::size_t offsets_bytes = kWordBytes * (std::size_t{1} + word_at(block, block.size() - kWordBytes));
  if (offsets_bytes > block.size()) return {};
  std::vector<TableEntry> entries;
  std::string key;
  for (std::string_view rest = block.substr(0, block.size() - offsets_bytes); !rest.empty();) {
    const std::size_t shared = take_varint(rest);
    const std::size_t own = take_varint(rest);
    const std::size_t value_bytes = take_varint(rest);
    if (shared > key.size() || own > rest.size() || value_bytes > rest.size() - own) return {};
    key.resize(shared);
    key.append(rest.substr(0, own));
    if (key.size() < kKeyTagBytes) return {};
    const auto type = static_cast<EntryType>(key[key.size() - kKeyTagBytes]);
    if (type > EntryType::value) return {};
    entries.push_back({key.substr(0, key.size() - kKeyTagBytes), type, rest.substr(own, value_bytes)});
    rest.remove_prefix(own + value_bytes);
  }
  return entries;
}

}  // namespace

std::int64_t read_leading_records(std::string_view table, const TakeRecord& take) {
  std::int64_t count = 0;
  std::string last_key;
  while (const auto block = take_block(table)) {
    const std::vector<TableEntry> entries = entries_of(*block);
    if (entries.empty() || entries.front().key < last_key) break;
    for (const TableEntry& entry : entries) {
      // A record's last version comes first.
      if (std::exchange(last_key, entry.key) == entry.key) continue;
      take(entry.key, entry.type == EntryType::value ? std::optional(entry.value) : std::nullopt);
      ++count;
    }
  }
  return count;
}

}  // namespace fkq
