// A transposed convolution whose filter is as large as its stride is one product. Its rows are the input's pixels, its
// columns are the filters' taps, and each of its values has a cell of the output to itself.
#pragma once

#include "kernels/cuda/common/common.cuh"

namespace fkq::cuda::tma {

struct Scattering {
  [[nodiscard]] FKQ_DEVICE int filter_of(int column) const {
    int rest = columns_per_filter.divide(column);
    return filters.take(rest);
  }

  Places rows;
  Places columns;
  /// How far apart the columns of neighbouring filters are.
  Divisor columns_per_filter;
  Divisor filters;
};

}  // namespace fkq::cuda::tma
