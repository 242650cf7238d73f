#include "kernels/element/fill.h"

#include <algorithm>

namespace fkq {

Fill::Fill(const Problem& problem, int given_role, void* start, std::uint64_t given_seed)
    : view(*problem.inputs[given_role], start),
      walk(*problem.inputs[given_role]),
      seed(seed_from(given_seed)),
      amplitude(is_integer(view.dtype) ? 127 : 1),
      role(given_role) {
  two_of_four = (role == kA && problem.sparse == Sparse::a) || (role == kB && problem.sparse == Sparse::b);
  if (role > kB) return;
  depth_axis = problem.op == Op::conv ? 1 : view.rank - 1 - role;
  depth_span = std::max<std::int64_t>(problem.b().size(problem.op == Op::conv ? 1 : -2), 1);
}

}  // namespace fkq
