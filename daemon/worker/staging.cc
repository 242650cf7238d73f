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

std::unique_ptr<Staging::Porter> Staging::hire() {
  if (const std::scoped_lock lock(mutex_); !idle_.empty()) {
    auto porter = std::move(idle_.back());
    idle_.pop_back();
    return porter;
  }
  // The spare page keeps two pinned buffers from sharing one.
  auto porter = std::make_unique<Porter>(device_.make_stream(), std::vector<std::byte>(kPieceBytes + kPageBytes));
  porter->pin = porter->stream->pin(porter->buffer.data(), kPieceBytes);
  return porter;
}

void Staging::in_pieces(std::int64_t bytes, const Move& move) {
  std::atomic<std::int64_t> next = 0;
  const auto carry = [&] {
    auto porter = hire();
    for (std::int64_t first = 0; (first = next.fetch_add(kPieceBytes)) < bytes;) {
      move(*porter, first, std::min(kPieceBytes, bytes - first));
    }
    const std::scoped_lock lock(mutex_);
    idle_.push_back(std::move(porter));
  };
  static const std::int64_t kCores = std::thread::hardware_concurrency();
  std::vector<std::future<void>> helpers;
  while (std::ssize(helpers) + 1 < std::min({bytes / kPieceBytes, kCores, kMostThreads})) {
    helpers.push_back(std::async(std::launch::async, carry));
  }
  carry();
  for (auto& helper : helpers) helper.get();
}

void Staging::read(const File& file, std::int64_t offset, DType stored, DType dtype, std::int64_t count,
                   std::byte* to) {
  const std::int64_t width = size_of(dtype);
  in_pieces(count * width, [&](Porter& porter, std::int64_t first, std::int64_t bytes) {
    read_values(file, offset + first / width * size_of(stored), stored, dtype, bytes / width, porter.buffer.data());
    porter.stream->transfer({to + first, porter.buffer.data(), bytes});
    porter.stream->wait();
  });
}

void Staging::write(const std::byte* from, std::int64_t bytes, const File& file, std::int64_t offset) {
  in_pieces(bytes, [&](Porter& porter, std::int64_t first, std::int64_t count) {
    porter.stream->transfer({porter.buffer.data(), from + first, count});
    porter.stream->wait();
    file.write_at(offset + first, porter.buffer.data(), count);
  });
}

}  // namespace fkq
