#include "daemon/protocol/frames.h"

#include <array>
#include <atomic>

#include "daemon/protocol/binary.h"

namespace fkq {
namespace {

constexpr std::size_t kRingBytes = 256 << 10;
constexpr std::size_t kCacheLine = 64;

/// With number 0, it is all of a frame that only wakes the peer.
struct Header {
  std::uint64_t number = 0;
  std::uint64_t length = 0;
};

}  // namespace

/// Zeros are its state at the start.
struct Frames::Ring {
  /// Bytes through the ring, and messages either way.
  alignas(kCacheLine) std::atomic<std::uint64_t> written;
  std::atomic<std::uint64_t> messages;
  alignas(kCacheLine) std::atomic<std::uint64_t> read;
  alignas(kCacheLine) std::atomic<bool> reader_is_awake;
  alignas(kCacheLine) std::array<char, kRingBytes> bytes;
};

File Frames::make_memory() {
  File memory = File::in_memory();
  memory.resize(2 * sizeof(Ring));
  memory.seal(File::Seal::size);
  return memory;
}

Frames::Frames(const File& memory, End end)
    : memory_(memory.map()),
      in_(reinterpret_cast<Ring*>(memory_.get()) + (end == End::daemon ? 0 : 1)),
      out_(reinterpret_cast<Ring*>(memory_.get()) + (end == End::daemon ? 1 : 0)) {}

std::string Frames::send(std::string_view message, bool has_descriptors) {
  std::string frame;
  frame.reserve(sizeof(Header) + message.size());
  binary::write(Header{++sent_, message.size()}, frame);
  frame += message;
  const std::uint64_t written = out_->written.load(std::memory_order_relaxed);
  if (has_descriptors || frame.size() > kRingBytes - std::min(written - out_->read, kRingBytes)) {
    out_->messages = sent_;
    return frame;
  }
  const std::size_t before_wrap = frame.copy(&out_->bytes[written % kRingBytes], kRingBytes - written % kRingBytes);
  frame.copy(out_->bytes.data(), frame.size() - before_wrap, before_wrap);
  out_->written.store(written + frame.size(), std::memory_order_release);
  // This store and the next load pair with those in `fall_asleep`: at least one side sees the other's.
  out_->messages = sent_;
  return out_->reader_is_awake ? std::string() : std::string(sizeof(Header), '\0');
}

void Frames::drain_ring() {
  const std::uint64_t read = in_->read.load(std::memory_order_relaxed);
  const std::uint64_t count = in_->written.load(std::memory_order_acquire) - read;
  if (count == 0) return;
  binary::require(count <= kRingBytes);
  if (from_ring_.size() > kRingBytes) return;
  const std::size_t before_wrap = std::min(count, kRingBytes - read % kRingBytes);
  from_ring_.append(&in_->bytes[read % kRingBytes], before_wrap).append(in_->bytes.data(), count - before_wrap);
  in_->read.store(read + count, std::memory_order_release);
}

std::optional<std::string> Frames::take_from(std::string& bytes) {
  while (bytes.size() >= sizeof(Header)) {
    std::string_view rest = bytes;
    const auto header = binary::read_one<Header>(rest);
    if (header.number == 0) {
      bytes.erase(0, sizeof header);
      continue;
    }
    if (header.number != taken_ + 1 || rest.size() < header.length) break;
    std::string message(rest.substr(0, header.length));
    bytes.erase(0, sizeof header + header.length);
    ++taken_;
    return message;
  }
  return std::nullopt;
}

std::optional<std::string> Frames::take(std::string& from_socket) {
  drain_ring();
  auto message = take_from(from_ring_);
  return message ? message : take_from(from_socket);
}

bool Frames::expects_more() const {
  if (in_->messages > taken_) return true;
  // The sender counts a message after it has written it, so one may be drained early. Sleeping on it could last for
  // good.
  std::string_view drained = from_ring_;
  return drained.size() >= sizeof(Header) && binary::read_one<Header>(drained).number == taken_ + 1;
}

bool Frames::fall_asleep() {
  in_->reader_is_awake = false;
  static_cast<void>(in_->messages.load());
  return in_->written == in_->read || from_ring_.size() > kRingBytes;
}

void Frames::wake_up() { in_->reader_is_awake.store(true, std::memory_order_relaxed); }

}  // namespace fkq
