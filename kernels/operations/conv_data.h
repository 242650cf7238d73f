// The data pass of a convolution: x from y and w. `conv_transpose` is the same pass with an epilogue.
#pragma once

#include "kernels/operations/terms.h"

namespace fkq {

struct ConvBackwardData {
  static const Operation kDescription;

  static FKQ_PORTABLE double sum(const Terms& terms, const Index& index, int first, int step) {
    const View& y = terms.inputs[kA];
    const View& w = terms.inputs[kB];
    const std::int64_t filters = w.shape[0] / terms.groups;
    const std::int64_t first_filter = index[1] / terms.group_size * filters;
    double total = 0;
    for (std::int64_t tap = 0; tap < terms.taps(); ++tap) {
      std::int64_t cell = index[0] * y.strides[0] + first_filter * y.strides[1];
      std::int64_t weight = first_filter * w.strides[0] + index[1] % terms.group_size * w.strides[1];
      std::int64_t rest = tap;
      bool meets = true;
      FKQ_UNROLL
      for (int axis = kConvRank - 1; axis >= 2; --axis) {
        const std::int64_t along = take_place(rest, w.shape[axis]);
        const std::int64_t window = index[axis] + terms.padding[axis - 2] - along * terms.dilation[axis - 2];
        const std::int64_t stride = terms.stride[axis - 2];
        const std::int64_t place = stride > 1 ? window / stride : window;
        meets = meets && window >= 0 && place * stride == window && place < y.shape[axis];
        cell += place * y.strides[axis];
        weight += along * w.strides[axis];
      }
      // No further term changes a NaN, and stopping keeps the mending of NaN weights quick.
      for (std::int64_t filter = first; meets && filter < filters && !std::isnan(total); filter += step) {
        total +=
            load(y.dtype, y.data, cell + filter * y.strides[1]) * load(w.dtype, w.data, weight + filter * w.strides[0]);
      }
    }
    return total;
  }

  /// The weights of every third channel of x; and, in every third image and group, pixels of y whose windows lie apart.
  static FKQ_PORTABLE bool is_outlier(const Terms& terms, int role, const Index& index) {
    const std::int64_t filters = terms.inputs[kB].shape[0] / terms.groups;
    if (role == kB) {
      const auto cells_into_window = [&](int axis) { return index[axis] * terms.dilation[axis - 2]; };
      return meets_outlying_weights(terms, index[0] / filters * terms.group_size + index[1], cells_into_window);
    }
    bool is_marked = (index[0] + index[1] / filters) % kOutlierSpacing == 0;
    FKQ_UNROLL
    for (int axis = 2; axis < kConvRank; ++axis)
      is_marked = is_marked && outlier_up_to(terms, axis, index[axis]) == index[axis];
    return is_marked;
  }

  static FKQ_PORTABLE Exposure exposure(const Terms& terms, const Index& index) {
    const auto padded_place = [&](int axis) { return index[axis] + terms.padding[axis - 2]; };
    if (meets_outlying_weights(terms, index[1], padded_place)) return Exposure::filter;
    if ((index[0] + index[1] / terms.group_size) % kOutlierSpacing != 0) return Exposure::none;
    bool is_first_tap = terms.taps() > 1;
    FKQ_UNROLL
    for (int axis = 2; axis < kConvRank; ++axis) {
      const std::int64_t padded = padded_place(axis);
      const std::int64_t outlier = outlier_up_to(terms, axis, padded / terms.stride[axis - 2]);
      const std::int64_t cells = padded - outlier * terms.stride[axis - 2];
      if (outlier < 0 || cells >= terms.reach(axis) || cells % terms.dilation[axis - 2] != 0) return Exposure::none;
      is_first_tap = is_first_tap && cells == 0;
    }
    return is_first_tap ? Exposure::first_tap : Exposure::direct;
  }

 private:
  /// Whether a tap or an output of `channel` meets the outliers among the weights. In channel 1 those are only the taps
  /// in the stride's first phase, so a kernel that puts zeros between the values of y spoils the other phases.
  /// `cells` gives, for an axis, the distance of the tap or the output from the start of a window.
  template <class Cells>
  static FKQ_PORTABLE bool meets_outlying_weights(const Terms& terms, std::int64_t channel, const Cells& cells) {
    if (channel != 1) return channel % kOutlierSpacing == 1;
    bool is_first_phase = true;
    FKQ_UNROLL
    for (int axis = 2; axis < kConvRank; ++axis)
      is_first_phase = is_first_phase && cells(axis) % terms.stride[axis - 2] == 0;
    return is_first_phase;
  }

  /// The last outlier that is not after `place`, or a negative number. An axis of y has one at its end.
  static FKQ_PORTABLE std::int64_t outlier_up_to(const Terms& terms, int axis, std::int64_t place) {
    const std::int64_t last = terms.inputs[kA].shape[axis] - 1;
    const std::int64_t spacing = 2 * ceil_div(terms.reach(axis), terms.stride[axis - 2]) + 1;
    return place >= last ? last : last - round_up(last - place, spacing);
  }
};

struct ConvTranspose : ConvBackwardData {
  static const Operation kDescription;
};

}  // namespace fkq
