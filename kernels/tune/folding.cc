#include "kernels/tune/folding.h"

#include <algorithm>

namespace fkq {
namespace {

constexpr std::int64_t kBatchPeriod = 3;
constexpr std::int64_t kRowPeriod = 29;
constexpr std::int64_t kColumnPeriod = 31;
constexpr Spatial kSpatialPeriods = {3, 5, 7};

Fold fold_axis(std::int64_t size, std::int64_t period, std::int64_t head = 0, std::int64_t tail = 0) {
  const std::int64_t spare = std::max<std::int64_t>(size - head - period - tail, 0);
  return {head, period, size - tail, spare / period * period};
}

}  // namespace

Folding fold(const Problem& problem) {
  Folding folding;
  std::array<Dims, 2> shapes = {problem.a().shape, problem.b().shape};
  // Shortens a factor along with an output axis, one step along which is `step` along the factor's `axis`.
  const auto follow = [&](Role role, int axis, const Fold& fold, std::int64_t step = 1) {
    folding.periods[role][axis] = fold.period * step;
    shapes[role][axis] -= fold.removed * step;
  };

  const Dims& out = problem.out.shape;
  auto& folds = folding.folds;
  if (problem.op == Op::gemm) {
    const int rows = problem.out.rank() - 2;
    for (int axis = 0; axis < rows; ++axis) {
      folds[axis] = fold_axis(out[axis], kBatchPeriod);
      for (const Role role : {kA, kB}) follow(role, axis, folds[axis]);
    }
    follow(kA, rows, folds[rows] = fold_axis(out[rows], kRowPeriod));
    follow(kB, rows + 1, folds[rows + 1] = fold_axis(out[rows + 1], kColumnPeriod));
  } else {
    follow(kA, 0, folds[0] = fold_axis(out[0], kBatchPeriod));
    if (problem.groups == 1) follow(kB, 0, folds[1] = fold_axis(out[1], kColumnPeriod));
    for (int axis = 0; axis < kSpatialRank; ++axis) {
      const std::int64_t stride = problem.stride[axis];
      folds[2 + axis] = fold_axis(out[2 + axis], kSpatialPeriods[axis], ceil_div(problem.padding[axis], stride),
                                  ceil_div(problem.padding_after(axis), stride));
      follow(kA, 2 + axis, folds[2 + axis], stride);
    }
  }

  Problem& small = folding.small;
  small = {.op = problem.op,
           .stride = problem.stride,
           .dilation = problem.dilation,
           .padding = problem.padding,
           .groups = problem.groups,
           .sparse = problem.sparse};
  for (const Role role : {kA, kB}) {
    const Operand& factor = *problem.inputs[role];
    const Dims stored = distinct(cropped(factor, shapes[role])).shape;
    small.inputs[role] = cropped(dense(factor.dtype, stored, memory_axes(factor)), shapes[role]);
  }
  Dims shape = out;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) shape[axis] -= folds[axis].removed;
  small.out = dense(DType::fp64, shape);
  return folding;
}

}  // namespace fkq
