// What `direct` and the check ask of an operation, on the host and on a device. Its struct has these static members:
//
//   kDescription                     Its `Operation`.
//   sum(terms, index, first, step)   The sum of products behind the output at `index`. Threads can share it: each
//                                    takes every `step`th place of the inner axis, from `first`.
//   is_outlier(terms, role, index)   Whether the check puts a NaN or a huge value at that place of a float factor.
//   exposure(terms, index)           How the output at `index` meets those.
//
// Outliers fill whole slices along the inner axis, so that a kernel which reads past either end of its terms, or mixes
// its neighbours' terms in, meets one.
#pragma once

#include "kernels/operations/operation.h"
#include "kernels/problem/view.h"

namespace fkq {

/// One slice in so many holds outliers.
inline constexpr std::int64_t kOutlierSpacing = 3;

enum class Exposure : std::uint8_t {
  none,
  /// Only through the first tap of a filter with several.
  first_tap,
  /// Its filter is an outlier. A kernel may or may not multiply that by the padding's zeros.
  filter,
  direct,
};

/// A problem's inputs and geometry, in a form that can be passed to a device by value.
struct Terms {
  [[nodiscard]] FKQ_PORTABLE bool has_outliers(int role) const { return !is_integer(inputs[role].dtype); }

  std::array<View, kRoleCount> inputs;
  Spatial stride{};
  Spatial dilation{};
  Spatial padding{};
  /// The output's channels in each group.
  std::int64_t group_size = 1;
};

}  // namespace fkq
