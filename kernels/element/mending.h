// Mends a data pass that ran on an input with zeros between its values. Those zeros are no terms, but times a NaN or an
// infinity they spoil every output of that weight's channel. Such a channel is summed again, by the definition.
//
// Threads can share the work on a channel: each takes every `step`th place, from `first`.
#pragma once

#include "kernels/element/formula.h"

namespace fkq {

/// Counts `number` through the spatial axes of `shape`, and then through the first.
FKQ_PORTABLE Index place_in_channel(const Index& shape, std::int64_t channel, std::int64_t number) {
  Index index{0, channel};
  FKQ_UNROLL
  for (int axis = kConvRank - 1; axis >= 2; --axis) index[axis] = take_place(number, shape[axis]);
  index[0] = number;
  return index;
}

/// `channel` is one of the whole output's.
FKQ_PORTABLE bool has_finite_weights(const Terms& terms, std::int64_t channel, int first, int step) {
  const View& w = terms.inputs[kB];
  const std::int64_t filters = w.shape[0] / terms.groups;
  const std::int64_t group_start = channel / terms.group_size * filters * w.strides[0];
  // Finding a tap takes divisions, so a thread keeps its tap from filter to filter.
  const std::int64_t filter_step = std::max<std::int64_t>(step / terms.taps(), 1);
  bool are_finite = true;
  for (std::int64_t number = first; number < filter_step * terms.taps(); number += step) {
    const Index index = place_in_channel(w.shape, channel % terms.group_size, number);
    std::int64_t weight = group_start + w.offset(index);
    for (std::int64_t filter = index[0]; filter < filters; filter += filter_step) {
      if (!std::isfinite(load(w.dtype, w.data, weight))) are_finite = false;
      weight += filter_step * w.strides[0];
    }
  }
  return are_finite;
}

/// `channel` is one of the part's.
FKQ_PORTABLE void sum_channel_again(const Formula& formula, const PartView& part, std::int64_t channel,
                                    std::int64_t first, std::int64_t step) {
  const std::int64_t outputs = part.walk.count / part.view.shape[1];
  for (std::int64_t number = first; number < outputs; number += step) {
    const Index in_part = place_in_channel(part.view.shape, channel, number);
    const Index index = part.in_whole(in_part);
    part.view.set(in_part, formula.finish(index, ConvBackwardData::sum(formula, index, 0, 1)).value);
  }
}

}  // namespace fkq
