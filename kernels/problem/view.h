// Operands with their data, in a form that can be passed to a device by value.
#pragma once

#include <array>

#include "kernels/base/number.h"
#include "kernels/problem/operand.h"

// A device keeps an array in registers only if every subscript is a constant.
#ifdef __CUDA_ARCH__
#define FKQ_UNROLL _Pragma("unroll")
#else
#define FKQ_UNROLL
#endif

namespace fkq {

/// Enough for a grouped 3D convolution's windows, and for interleaved matrices with batch axes.
inline constexpr int kMaxRank = 12;
using Index = std::array<std::int64_t, kMaxRank>;

Index to_index(const Dims& dims);

FKQ_PORTABLE std::int64_t component(const Index& index, int axis) {
  std::int64_t value = 0;
  FKQ_UNROLL
  for (int other = 0; other < kMaxRank; ++other) value = other == axis ? index[other] : value;
  return value;
}

FKQ_PORTABLE Index with_component(Index index, int axis, std::int64_t value) {
  FKQ_UNROLL
  for (int other = 0; other < kMaxRank; ++other) index[other] = other == axis ? value : index[other];
  return index;
}

/// Where an interleaved order puts an element of a matrix that has `rows` stored rows.
FKQ_PORTABLE std::int64_t interleaved_offset(Order order, std::int64_t rows, std::int64_t row, std::int64_t column) {
  const std::int64_t strip = column / 32 * 32 * rows;
  column %= 32;
  if (order == Order::col32) return strip + row * 32 + column;
  if (order == Order::col4_4r2_8c) {
    return strip + row / 8 * 256 + row % 2 * 128 + column / 4 * 16 + row % 8 / 2 * 4 + column % 4;
  }
  return strip + row / 32 * 1024 + row % 8 / 2 * 256 + row % 32 / 8 * 64 + row % 2 * 32 + column;
}

struct View {
  View() = default;
  View(const Operand& operand, const void* start);

  [[nodiscard]] FKQ_PORTABLE std::int64_t offset(const Index& index) const {
    std::int64_t sum = 0;
    FKQ_UNROLL
    for (int axis = 0; axis < kMaxRank; ++axis) {
      if (axis >= rank) break;
      sum += index[axis] * strides[axis];
    }
    if (order == Order::strided) return sum;
    return sum + interleaved_offset(order, stored_rows, component(index, rank - (transposed ? 1 : 2)),
                                    component(index, rank - (transposed ? 2 : 1)));
  }

  [[nodiscard]] FKQ_PORTABLE double at(const Index& index) const { return load(dtype, data, offset(index)); }
  FKQ_PORTABLE void set(const Index& index, double value) const { store(dtype, data, offset(index), value); }

  /// Null for an operand that the problem lacks.
  void* data = nullptr;
  DType dtype = DType::fp32;
  Order order = Order::strided;
  bool transposed = false;
  int rank = 0;
  std::int64_t stored_rows = 0;
  Index shape{};
  Index strides{};
};

/// Numbers an operand's distinct elements in the order in which they lie in memory.
struct Walk {
  Walk() = default;
  explicit Walk(const Operand& operand);

  [[nodiscard]] FKQ_PORTABLE Index index(std::int64_t number) const {
    Index index{};
    FKQ_UNROLL
    for (int axis = 0; axis < kMaxRank; ++axis) {
      if (axis >= rank) break;
      if (shape[axis] > 1) index[axis] = number / divisors[axis] % shape[axis];
    }
    return index;
  }

  std::int64_t count = 0;
  int rank = 0;
  Index shape{};
  Index divisors{};
};

}  // namespace fkq
