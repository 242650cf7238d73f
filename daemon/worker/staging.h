// Moving tensors between files and the device.
#pragma once

#include <mutex>

#include "kernels/runtime/device.h"
#include "store/file/file.h"

namespace fkq {

/// A tensor moves in pieces through pinned buffers. One thread reads a cached file far slower than the device takes it,
/// so a large tensor gets several, each with a stream of its own. Thread-safe. Both calls return when all has moved.
class Staging {
 public:
  explicit Staging(Device& device) : device_(device) {}

  /// The file holds `count` values of type `stored`, and the device gets them as `dtype`.
  void read(const File& file, std::int64_t offset, DType stored, DType dtype, std::int64_t count, std::byte* to);
  /// Whatever wrote to `from` must have ended.
  void write(const std::byte* from, std::int64_t bytes, const File& file, std::int64_t offset);

 private:
  struct PinnedBuffer {
    std::unique_ptr<Stream> stream;
    std::vector<std::byte> bytes;
    std::shared_ptr<void> pin;
  };
  using Move = std::function<void(PinnedBuffer&, std::int64_t first_byte, std::int64_t bytes)>;

  void in_pieces(std::int64_t bytes, const Move& move);
  std::unique_ptr<PinnedBuffer> take_buffer();

  Device& device_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<PinnedBuffer>> idle_;
};

}  // namespace fkq
