// A GEMM's operands as a BLAS wants them described.
#pragma once

#include <optional>

#include "kernels/problem/problem.h"

namespace fkq {

struct Matrix {
  bool row_major = true;
  /// Elements from one row to the next, or from one column to the next.
  std::int64_t pitch = 0;

  /// The axis along which elements are neighbours.
  [[nodiscard]] int run_axis() const { return row_major ? -1 : -2; }
};

/// Nothing unless the last two axes are a matrix in that orientation.
inline std::optional<Matrix> as_matrix(const Operand& operand, bool row_major) {
  const int run = row_major ? -1 : -2;
  const int across = row_major ? -2 : -1;
  if (operand.order != Order::strided || !operand.runs_along(run)) return std::nullopt;
  // A lone row has no pitch, so it may as well have one that keeps a library on its aligned kernels.
  if (operand.size(across) == 1) return Matrix{row_major, round_up<std::int64_t>(operand.size(run), kFullAlignment)};
  if (operand.stride(across) < operand.size(run)) return std::nullopt;
  return Matrix{row_major, operand.stride(across)};
}

/// Where both orientations fit, as for a vector, the one whose runs are longer.
inline std::optional<Matrix> as_matrix(const Operand& operand) {
  const bool prefer_rows = operand.size(-1) > 1 || operand.size(-2) == 1;
  const auto preferred = as_matrix(operand, prefer_rows);
  return preferred ? preferred : as_matrix(operand, !prefer_rows);
}

}  // namespace fkq
