#include "daemon/worker/staging.h"

#include <algorithm>
#include <future>
#include <thread>

#include "daemon/protocol/tensor_source.h"

namespace fkq {
namespace {

constexpr std::int64_t kPieceBytes = std::int64_t{2} << 20;
constexpr std::int64_t kPageBytes = 4096;
constexpr std::int64_t kMostThreads = 10;

}  // namespace

std::unique_ptr<Staging::PinnedBuffer> Staging::take_buffer() {
  if (const std::scoped_lock lock(mutex_); !idle_.empty()) {
    auto buffer = std::move(idle_.back());
    idle_.pop_back();
    return buffer;
  }
  // The spare page keeps two pinned buffers from sharing one.
  auto buffer = std::make_unique<PinnedBuffer>(device_.make_stream(), std::vector<std::byte>(kPieceBytes + kPageBytes));
  buffer->pin = buffer->stream->pin(buffer->bytes.data(), kPieceBytes);
  return buffer;
}

void Staging::in_pieces(std::int64_t bytes, const Move& move) {
  std::atomic<std::int64_t> next = 0;
  const auto move_pieces = [&] {
    auto buffer = take_buffer();
    for (std::int64_t first = 0; (first = next.fetch_add(kPieceBytes)) < bytes;) {
      move(*buffer, first, std::min(kPieceBytes, bytes - first));
    }
    const std::scoped_lock lock(mutex_);
    idle_.push_back(std::move(buffer));
  };
  static const std::int64_t kCores = std::thread::hardware_concurrency();
  std::vector<std::future<void>> helpers;
  while (std::ssize(helpers) + 1 < std::min({bytes / kPieceBytes, kCores, kMostThreads})) {
    helpers.push_back(std::async(std::launch::async, move_pieces));
  }
  move_pieces();
  for (auto& helper : helpers) helper.get();
}

void Staging::read(const File& file, std::int64_t offset, DType stored, DType dtype, std::int64_t count,
                   std::byte* to) {
  const std::int64_t width = size_of(dtype);
  in_pieces(count * width, [&](PinnedBuffer& buffer, std::int64_t first, std::int64_t bytes) {
    read_values(file, offset + first / width * size_of(stored), stored, dtype, bytes / width, buffer.bytes.data());
    buffer.stream->transfer({to + first, buffer.bytes.data(), bytes});
    buffer.stream->wait();
  });
}

void Staging::write(const std::byte* from, std::int64_t bytes, const File& file, std::int64_t offset) {
  in_pieces(bytes, [&](PinnedBuffer& buffer, std::int64_t first, std::int64_t count) {
    buffer.stream->transfer({buffer.bytes.data(), from + first, count});
    buffer.stream->wait();
    file.write_at(offset + first, buffer.bytes.data(), count);
  });
}

}  // namespace fkq
