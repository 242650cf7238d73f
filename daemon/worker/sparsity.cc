#include "daemon/worker/sparsity.h"

#include <algorithm>

#include "kernels/base/names.h"

namespace fkq {

void require_two_of_four(Stream& stream, const Operand& factor, int role, const void* values) {
  constexpr std::int64_t kGroup = 4;
  if (factor.bytes() == 0) return;
  std::vector<std::byte> on_host(factor.bytes());
  stream.download(on_host.data(), values, factor.bytes());
  const View view(factor, on_host.data());
  const int depth_axis = factor.rank() - 1 - role;
  const std::int64_t depth = factor.size(depth_axis);
  Operand groups = factor;
  groups.shape[depth_axis] = ceil_div(depth, kGroup);
  const Walk walk(groups);
  for (std::int64_t number = 0; number < walk.count; ++number) {
    Index index = walk.index(number);
    const std::int64_t first = index[depth_axis] * kGroup;
    int present = 0;
    for (index[depth_axis] = first; index[depth_axis] < std::min(first + kGroup, depth); ++index[depth_axis]) {
      present += view.at(index) != 0 ? 1 : 0;
    }
    if (present > 2) {
      fail(Code::invalid_job, "sparse says that {} is 2:4 along k, but its {} {} has {} non-zeros at k = {}..{}",
           role_name(Op::gemm, role), role == kA ? "row" : "column", index[factor.rank() - 2 + role], present, first,
           first + kGroup - 1);
    }
  }
}

}  // namespace fkq
