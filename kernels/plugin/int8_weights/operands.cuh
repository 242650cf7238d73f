// How the operands get from global memory to a block, and its outputs back.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "instructions.cuh"
#include "kernels.h"

namespace int8_weights {

/// One thread's part in bringing an operand to shared memory: a line of `kDepth` terms for each column of weights, or
/// for each row of activations.
template <int kTermBytes, int kMostLines, int kDepth, int kThreads>
class Feed {
 public:
  static constexpr int kLineBytes = kDepth * kTermBytes;

  /// Eight lanes read from two lines at once, so odd lines are shuffled into the banks that even ones leave free.
  static DEVICE unsigned place(unsigned line, unsigned chunk) {
    return line * kLineBytes + (chunk ^ line % 2 * (kTermBytes == 1 ? 4 : 1)) * kChunkBytes;
  }

  DEVICE Feed(const std::byte* first, std::int64_t pitch, int lines, int terms)
      : from_(first + line() * pitch + chunk() * kChunkBytes),
        leap_(kLinesAtOnce * pitch),
        lines_left_(lines - line()),
        bytes_left_(terms * kTermBytes - chunk() * kChunkBytes) {}

  /// Terms past the last become zeros. Lines past the last stay as they are: they reach no output.
  DEVICE void copy_next(unsigned to) {
    const std::byte* from = from_;
#pragma unroll
    for (int done = 0; done < kMostLines; done += kLinesAtOnce, from += leap_) {
      if (done < lines_left_) copy_async(to + place(line(), chunk()) + done * kLineBytes, from, bytes_left_ > 0);
    }
    from_ += kLineBytes;
    bytes_left_ -= kLineBytes;
  }

 private:
  static constexpr int kChunks = kLineBytes / kChunkBytes;
  static constexpr int kLinesAtOnce = kThreads / kChunks;
  static_assert(kChunks % 8 == 0 && kThreads % (2 * kChunks) == 0);

  static DEVICE int line() { return thread_number() / kChunks; }
  static DEVICE int chunk() { return thread_number() % kChunks; }

  const std::byte* from_;
  const std::int64_t leap_;
  const int lines_left_;
  int bytes_left_;
};

/// An element of a `Vector`, on its way from memory. The thread waits for it only in `value`.
class Element {
 public:
  DEVICE Element(const Vector& vector, int index) : vector_(vector) {
    if (vector.data == nullptr) return;
    const std::int64_t at = index * vector.stride;
    if (vector.dtype == FKQ_FP16 || vector.dtype == FKQ_BF16)
      half_ = static_cast<const std::uint16_t*>(vector.data)[at];
    if (vector.dtype == FKQ_FP32) single_ = static_cast<const float*>(vector.data)[at];
    if (vector.dtype == FKQ_FP64) double_ = static_cast<const double*>(vector.data)[at];
  }

  DEVICE float value(float absent) const {
    if (vector_.data == nullptr) return absent;
    if (vector_.dtype == FKQ_FP16) return __half2float(__ushort_as_half(half_));
    if (vector_.dtype == FKQ_BF16) return __bfloat162float(__ushort_as_bfloat16(half_));
    return vector_.dtype == FKQ_FP32 ? single_ : narrow_here(double_);
  }

 private:
  const Vector& vector_;
  std::uint16_t half_ = 0;
  float single_ = 0;
  double double_ = 0;
};

DEVICE void write(const Product& product, int row, int column, float value) {
  const std::int64_t at = row * product.out_pitch + column;
  if (product.out_dtype == FKQ_FP32) {
    static_cast<float*>(product.out)[at] = value;
  } else if (product.out_dtype == FKQ_FP16) {
    static_cast<__half*>(product.out)[at] = __float2half(value);
  } else {
    static_cast<__nv_bfloat16*>(product.out)[at] = __float2bfloat16(value);
  }
}

}  // namespace int8_weights
