#include "kernels/tune/folding.h"

#include <algorithm>

namespace fkq {

Folding fold(const Problem& problem) {
  Folding folding;
  std::array<Dims, 2> shapes = {problem.a().shape, problem.b().shape};
  Dims out = problem.out.shape;
  for (const auto& [extent, period, step, head, tail] : operation_of(problem.op).repetitions(problem)) {
    const int out_axis = problem.out.axis(*extent.out);
    const std::int64_t removed = std::max<std::int64_t>(out[out_axis] - head - period - tail, 0) / period * period;
    folding.folds[out_axis] = {head, period, out[out_axis] - tail, removed};
    out[out_axis] -= removed;
    for (const Role role : {kA, kB}) {
      if (!extent.axis_in(role)) continue;
      const int axis = problem.inputs[role]->axis(*extent.axis_in(role));
      folding.periods[role][axis] = period * step;
      shapes[role][axis] -= removed * step;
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
  small.out = dense(DType::fp64, out);
  return folding;
}

}  // namespace fkq
