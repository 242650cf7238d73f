#include "daemon/worker/block_pool.h"

#include <algorithm>
#include <bit>

#include "kernels/base/error.h"
#include "kernels/base/recycling.h"

namespace fkq {
namespace {

constexpr std::int64_t kLargestSpare = std::int64_t{8} << 20;
constexpr std::int64_t kMostSpareBytes = std::int64_t{256} << 20;

/// Four sizes to each power of two, so that like requests share blocks.
std::int64_t size_class(std::int64_t bytes) {
  if (bytes > kLargestSpare) return bytes;
  const auto step = static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(bytes)) / 4);
  return round_up(std::max<std::int64_t>(bytes, 1), std::max(step, kBufferAlignment));
}

}  // namespace

Block BlockPool::take(std::int64_t bytes) {
  const std::int64_t size = size_class(bytes);
  const std::scoped_lock lock(mutex_);
  std::byte* start = nullptr;
  if (const auto found = spare_.find(size); found != spare_.end() && !found->second.empty()) {
    std::ranges::pop_heap(found->second, std::greater());
    start = found->second.back();
    found->second.pop_back();
    spare_bytes_ -= size;
  } else {
    Buffer fresh;
    try {
      fresh = stream_->allocate(size);
    } catch (const Error&) {
      clear_locked();
      fresh = stream_->allocate(size);
    }
    stream_->wait();
    start = fresh.get();
    owned_.emplace(start, std::move(fresh));
  }
  return {start, [this, size](std::byte* used) { put_back(size, used); }, Recycling<std::byte>()};
}

void BlockPool::put_back(std::int64_t bytes, std::byte* start) {
  const std::scoped_lock lock(mutex_);
  if (bytes > kLargestSpare || spare_bytes_ + bytes > kMostSpareBytes) {
    owned_.erase(start);
    return;
  }
  std::vector<std::byte*>& heap = spare_[bytes];
  heap.push_back(start);
  std::ranges::push_heap(heap, std::greater());
  spare_bytes_ += bytes;
}

void BlockPool::clear() {
  const std::scoped_lock lock(mutex_);
  clear_locked();
}

void BlockPool::clear_locked() {
  for (const auto& [size, heap] : std::exchange(spare_, {})) {
    for (std::byte* start : heap) owned_.erase(start);
  }
  spare_bytes_ = 0;
  stream_->wait();
}

}  // namespace fkq
