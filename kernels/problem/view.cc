#include "kernels/problem/view.h"

#include <algorithm>

#include "kernels/base/error.h"

namespace fkq {

Index to_index(const Dims& dims) {
  if (dims.size() > kMaxRank) fail(Code::unsupported, "{} has more than {} axes", to_text(dims), kMaxRank);
  Index index{};
  std::ranges::copy(dims, index.begin());
  return index;
}

View::View(const Operand& operand, const void* start)
    : data(const_cast<void*>(start)),
      dtype(operand.dtype),
      order(operand.order),
      transposed(operand.transposed),
      rank(operand.rank()),
      shape(to_index(operand.shape)),
      strides(to_index(operand.strides)) {
  if (order == Order::strided) return;
  stored_rows = stored_matrix(order, operand.size(transposed ? -1 : -2), 1).front();
  strides[rank - 2] = strides[rank - 1] = 0;
}

Walk::Walk(const Operand& operand) : rank(operand.rank()) {
  const Dims sizes = distinct(operand).shape;
  count = product(sizes);
  shape = to_index(sizes);
  divisors = to_index(dense(operand.dtype, sizes, memory_axes(operand)).strides);
}

}  // namespace fkq
