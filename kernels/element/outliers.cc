#include "kernels/element/outliers.h"

namespace fkq {

Outliers::Outliers(const Problem& problem) : op(problem.op) {
  if (problem.is_empty()) return;
  for (const Role role : {kA, kB}) {
    const Operand& factor = *problem.inputs[role];
    is_used[role] = !is_integer(factor.dtype);
    const int depth_axis = factor.rank() - 1 - role;
    for (int axis = 0; axis < factor.rank(); ++axis) {
      if (axis != depth_axis && factor.strides[axis] != 0) slice_axes[role] |= 1U << axis;
    }
  }
  if (op != Op::conv) return;

  channels_per_group = problem.b().size(1);
  filters_per_group = problem.b().size(0) / problem.groups;
  has_several_taps = problem.depth() > channels_per_group;
  for (int axis = 0; axis < kSpatialRank; ++axis) {
    const std::int64_t taps = problem.b().size(2 + axis);
    const std::int64_t reach = (taps - 1) * problem.dilation[axis] + 1;
    axes[axis] = {.size = problem.a().size(2 + axis),
                  .period = 2 * reach + 1,
                  .taps = taps,
                  .stride = problem.stride[axis],
                  .dilation = problem.dilation[axis],
                  .padding = problem.padding[axis]};
  }
}

}  // namespace fkq
