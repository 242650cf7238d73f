#include "kernels/element/formula.h"

#include <algorithm>

namespace fkq {

Formula::Formula(const Problem& problem, const InputPointers& pointers, const Scalars& values)
    : op(problem.op),
      activation(problem.activation),
      scalars(values),
      stride(problem.stride),
      dilation(problem.dilation),
      padding(problem.padding) {
  for (int role = 0; role < kRoleCount; ++role) {
    if (const auto& input = problem.inputs[role]) inputs[role] = View(*input, pointers[role]);
  }
  if (scalars.beta == 0) inputs[kAddend] = {};
  if (op == Op::conv) filters_per_group = std::max<std::int64_t>(problem.b().size(0) / problem.groups, 1);
}

PartView::PartView(const Problem& problem, const OutputPart& part, const void* start)
    : view(part.operand, start),
      walk(part.operand),
      channel_axis(problem.channel_axis()),
      first_channel(part.first_channel) {}

}  // namespace fkq
