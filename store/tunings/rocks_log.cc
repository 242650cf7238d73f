#include "store/tunings/rocks_log.h"

#include <algorithm>
#include <bit>
#include <optional>

#include <boost/crc.hpp>
#include <boost/endian/conversion.hpp>

namespace fkq {
namespace {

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

}  // namespace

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

}  // namespace fkq
