// Where the check puts NaNs or huge values among the factors, and which outputs may then show them.
#pragma once

#include "kernels/element/view.h"
#include "kernels/problem/problem.h"

namespace fkq {

/// How an output's terms meet the outliers.
enum class Exposure : std::uint8_t {
  none,
  /// Only through the first tap of a filter with several.
  first_tap,
  /// Its filter is an outlier. A kernel may or may not multiply that by the padding's zeros.
  filter,
  direct,
};

/// Outliers fill whole slices along the summed axis, so that a kernel which reads past either end of its terms, or
/// mixes its neighbours' terms in, meets one. The slices are:
///
///   gemm  every third row of a and column of b, shifted by one from each matrix of a batch to the next
///   conv  every third filter; and, in every third image and group, pixels so far apart that most windows hold none
///
/// An integer factor has none.
struct Outliers {
  Outliers() = default;
  explicit Outliers(const Problem& problem);

  /// Whether that element of a factor is an outlier.
  [[nodiscard]] FKQ_PORTABLE bool has(int role, const Index& index) const {
    if (!is_used[role]) return false;
    if (op == Op::gemm) return is_in_gemm_slice(role, index);
    if (role == kB) return index[0] % kSpacing == 1;
    bool is_marked = is_in_marked_plane(index[0], index[1] / channels_per_group);
    FKQ_UNROLL
    for (int axis = 0; axis < kSpatialRank; ++axis) {
      is_marked = is_marked && axes[axis].steps_to_outlier(index[2 + axis]) == 0;
    }
    return is_marked;
  }

  /// `index` is an output's.
  [[nodiscard]] FKQ_PORTABLE Exposure exposure(const Index& index) const {
    if (op == Op::gemm) return has(kA, index) || has(kB, index) ? Exposure::direct : Exposure::none;
    if (is_used[kB] && index[1] % kSpacing == 1) return Exposure::filter;
    if (!is_used[kA] || !is_in_marked_plane(index[0], index[1] / filters_per_group)) return Exposure::none;
    bool is_first_tap = has_several_taps;
    FKQ_UNROLL
    for (int axis = 0; axis < kSpatialRank; ++axis) {
      const std::int64_t tap = axes[axis].tap_on_outlier(index[2 + axis]);
      if (tap < 0) return Exposure::none;
      is_first_tap = is_first_tap && tap == 0;
    }
    return is_first_tap ? Exposure::first_tap : Exposure::direct;
  }

  /// A spatial axis of x. Its last cell is an outlier, and so is every `period`th before that.
  struct Axis {
    [[nodiscard]] FKQ_PORTABLE std::int64_t steps_to_outlier(std::int64_t cell) const {
      return (size - 1 - cell) % period;
    }

    /// Of the window of that output. Negative if it holds no outlier.
    [[nodiscard]] FKQ_PORTABLE std::int64_t tap_on_outlier(std::int64_t output) const {
      const std::int64_t start = output * stride - padding;
      if (start >= size) return -1;
      const std::int64_t steps = steps_to_outlier(start);
      const bool is_hit = start + steps >= 0 && steps % dilation == 0 && steps / dilation < taps;
      return is_hit ? steps / dilation : -1;
    }

    std::int64_t size = 1;
    std::int64_t period = 1;
    std::int64_t taps = 1;
    std::int64_t stride = 1;
    std::int64_t dilation = 1;
    std::int64_t padding = 0;
  };

  Op op = Op::gemm;
  /// For a and b.
  std::array<bool, 2> is_used{};
  /// For a GEMM's a and b, a bit for each axis that numbers the slices: its rows or columns, and its own batch axes.
  std::array<unsigned, 2> slice_axes{};
  std::array<Axis, kSpatialRank> axes;
  std::int64_t channels_per_group = 1;
  std::int64_t filters_per_group = 1;
  bool has_several_taps = false;

 private:
  static constexpr std::int64_t kSpacing = 3;

  static FKQ_PORTABLE bool is_in_marked_plane(std::int64_t image, std::int64_t group) {
    return (image + group) % kSpacing == 0;
  }

  [[nodiscard]] FKQ_PORTABLE bool is_in_gemm_slice(int role, const Index& index) const {
    std::int64_t number = 0;
    FKQ_UNROLL
    for (int axis = 0; axis < kMaxRank; ++axis) number += (slice_axes[role] >> axis & 1) != 0 ? index[axis] : 0;
    return number % kSpacing == 1;
  }
};

}  // namespace fkq
