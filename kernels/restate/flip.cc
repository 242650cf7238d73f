// The data pass of a convolution as a forward one, whose filter has its taps reversed and its channel axes swapped.
//
// At stride 1 that is all. With a stride s, place `q * s + r` of the padded output is in row q and has phase r. Only
// the taps `j * s + r` reach it, each from place `q - j` of dy. So each phase is a dense convolution, and all of them
// run as one, with s times the filters, before a pass puts the phases in their places. That needs the same number of
// taps in every phase that has any, since a tap of zeros would carry a NaN in dy to outputs that do not sum it.
// Otherwise dy is spread, with zeros between its values, which leaves stride 1 and s times the arithmetic. Those zeros
// would carry a NaN in the filter too far, so a last step mends its channel.
#include <algorithm>
#include <utility>

#include "kernels/restate/restatements.h"

namespace fkq {
namespace {

/// One spatial axis of the forward convolution.
struct PhasedAxis {
  std::int64_t stride = 1;
  /// The phases that have taps, and how many each has.
  std::int64_t phases = 1;
  std::int64_t taps = 1;
  /// The rows that hold outputs, and the first output's phase.
  std::int64_t rows = 1;
  std::int64_t first_phase = 0;
  /// The places of dy that those rows read, and the zeros before them.
  std::int64_t first_read = 0;
  std::int64_t reads = 1;
  std::int64_t padding = 0;
};
using PhasedAxes = std::array<PhasedAxis, kSpatialRank>;

/// Nothing if the phases differ in their taps, or if no output has a term.
std::optional<PhasedAxes> phased_axes(const Problem& pass) {
  PhasedAxes axes;
  for (int number = 0; number < kSpatialRank; ++number) {
    PhasedAxis& axis = axes[number];
    const std::int64_t taps = pass.b().size(2 + number);
    const std::int64_t dilation = pass.dilation[number];
    // A lone window fits any stride. With this one, each of its taps is a phase, and none meets padding.
    axis.stride = pass.a().size(2 + number) == 1 && dilation == 1 ? taps : pass.stride[number];
    axis.phases = std::min(axis.stride, taps);
    if (taps % axis.phases != 0 || (axis.stride > 1 && dilation > 1)) return std::nullopt;
    axis.taps = taps / axis.phases;
    axis.first_phase = pass.padding[number] % axis.stride;
    axis.rows = ceil_div(axis.first_phase + pass.out.size(2 + number), axis.stride);
    const std::int64_t first_row = pass.padding[number] / axis.stride;
    const std::int64_t first_window = first_row - (axis.taps - 1) * dilation;
    axis.first_read = std::max<std::int64_t>(first_window, 0);
    axis.padding = axis.first_read - first_window;
    axis.reads = std::min(first_row + axis.rows, pass.a().size(2 + number)) - axis.first_read;
    if (axis.reads <= 0) return std::nullopt;
  }
  return axes;
}

bool has_phases(const PhasedAxes& axes) {
  return std::ranges::any_of(axes, [](const PhasedAxis& axis) { return axis.stride > 1; });
}

/// The same pass at stride 1, on a dy with zeros after each value.
Problem with_spread_input(Problem pass) {
  Dims shape = pass.a().shape;
  for (int axis = 0; axis < kSpatialRank; ++axis) shape[2 + axis] *= std::exchange(pass.stride[axis], 1);
  pass.inputs[kA] = dense(pass.a().dtype, shape, present_axes(pass, pass.a()));
  return pass;
}

void spread_input(Draft& draft) {
  const Problem pass = draft.core();
  Dims values = {pass.a().size(0), pass.a().size(1)};
  Dims spread = values;
  for (int axis = 0; axis < kSpatialRank; ++axis) {
    values.insert(values.end(), {pass.a().size(2 + axis), 1});
    spread.insert(spread.end(), {pass.a().size(2 + axis), pass.stride[axis]});
  }
  const Problem unstrided = with_spread_input(pass);
  draft.move_input(kA, refined(pass.a(), values), 0);
  draft.restage_finely(kA, unstrided.a(), spread);
  draft.drop_stride(pass.op, unstrided.padding);
  draft.mend_at_the_end();
}

/// A strided view that grows by an axis at a time.
struct GrowingView {
  explicit GrowingView(const Operand& memory) : operand(memory) {
    operand.shape.clear();
    operand.strides.clear();
  }

  void add(std::int64_t size, std::int64_t stride) {
    operand.shape.push_back(size);
    operand.strides.push_back(size > 1 ? stride : 0);
  }

  Operand operand;
  /// Of its first element.
  std::int64_t offset = 0;
};

/// The forward convolution's output. Its filters are groups, then channels and phases in the order that suits `layout`.
struct PhasedOutput {
  PhasedOutput(const Problem& pass, const PhasedAxes& phased) : axes(phased), channels(pass.b().size(1)) {
    // Phases of the last axis alone fall into place if channels are last, and leave the pass a plain transposition.
    const bool transposes = axes[0].stride == 1 && axes[1].stride == 1 && channels >= kFullAlignment;
    const bool is_last = present_axes(pass, pass.out).back() == 1;
    layout = is_last || transposes ? Layout::channels_last : Layout::channels_first;
    const std::int64_t phases = axes[0].phases * axes[1].phases * axes[2].phases;
    operand = dense(product_dtype(pass),
                    {pass.out.size(0), pass.out.size(1) * phases, axes[0].rows, axes[1].rows, axes[2].rows},
                    layout_axes(layout, kConvRank));
    group_stride = channels * phases * operand.stride(1);
    channel_stride = operand.stride(1) * (layout == Layout::channels_last ? 1 : phases);
    std::int64_t stride = operand.stride(1) * (layout == Layout::channels_last ? channels : 1);
    for (int axis = kSpatialRank - 1; axis >= 0; --axis)
      phase_strides[axis] = std::exchange(stride, stride * axes[axis].phases);
  }

  PhasedAxes axes;
  /// In a group.
  std::int64_t channels;
  Layout layout;
  Operand operand;
  std::int64_t group_stride;
  std::int64_t channel_stride;
  Spatial phase_strides{};
};

/// Makes one pass put the phases in their places, if strides can describe that. `first_phases` are those of the first
/// output along each axis.
bool place_phases(Draft& draft, const PhasedOutput& from, const Spatial& first_phases) {
  const Dims out = draft.core().out.shape;
  GrowingView view(from.operand);
  view.add(out[0], from.operand.stride(0));
  view.add(out[1] / from.channels, from.group_stride);
  view.add(from.channels, from.channel_stride);
  Dims shape = view.operand.shape;
  for (int number = 0; number < kSpatialRank; ++number) {
    const PhasedAxis& axis = from.axes[number];
    const std::int64_t size = out[2 + number];
    const std::int64_t first = first_phases[number];
    const std::int64_t row_stride = from.operand.stride(2 + number);
    const std::int64_t phase_stride = from.phase_strides[number];
    const bool has_all_phases = axis.phases == axis.stride;
    view.offset += first * phase_stride;
    if (has_all_phases && (axis.rows == 1 || row_stride == axis.stride * phase_stride)) {
      view.add(size, phase_stride);
      shape.push_back(size);
    } else if (size % axis.stride == 0 && first == 0) {
      // The pass writes zeros in the phases that have no taps.
      view.add(size / axis.stride, row_stride);
      view.add(axis.phases, phase_stride);
      shape.insert(shape.end(), {size / axis.stride, axis.stride});
    } else if (size % axis.stride == 0 && has_all_phases && 2 * first == axis.stride) {
      // Each stride of the output is the second half of one row, and the first half of the next.
      view.add(size / axis.stride, row_stride);
      view.add(2, row_stride - first * phase_stride);
      view.add(first, phase_stride);
      shape.insert(shape.end(), {size / axis.stride, 2, first});
    } else {
      return false;
    }
  }
  draft.redirect_finely(from.operand, view.operand, view.offset, shape);
  return true;
}

/// Where one pass cannot do it, the first writes whole rows and a second crops them.
void redirect_to_phases(Draft& draft, const PhasedOutput& from) {
  const PhasedAxes& axes = from.axes;
  if (place_phases(draft, from, {axes[0].first_phase, axes[1].first_phase, axes[2].first_phase})) return;
  const Operand out = draft.core().out;
  Dims shape = out.shape;
  for (int axis = 0; axis < kSpatialRank; ++axis) shape[2 + axis] = axes[axis].rows * axes[axis].stride;
  const Operand whole = dense(from.operand.dtype, shape, layout_axes(from.layout, kConvRank));
  std::int64_t offset = 0;
  for (int axis = 0; axis < kSpatialRank; ++axis) offset += axes[axis].first_phase * whole.stride(2 + axis);
  draft.redirect_finely(whole, cropped(whole, out.shape), offset, out.shape);
  place_phases(draft, from, {});
}

/// Copies the filter, unless it has one tap to a phase and its strides can describe the swap.
void flip_filter(Draft& draft, const Problem& pass, const PhasedAxes& axes, Layout filter_order) {
  const Operand& w = pass.b();
  const std::int64_t filters = pass.inner_size();
  GrowingView view(w);
  view.add(pass.groups, filters * w.stride(0));
  if (filter_order == Layout::channels_first) view.add(w.size(1), w.stride(1));
  for (int axis = 0; axis < kSpatialRank; ++axis) view.add(axes[axis].phases, w.stride(2 + axis));
  if (filter_order == Layout::channels_last) view.add(w.size(1), w.stride(1));
  const int filter_axes = view.operand.rank();
  Dims shape = {product(view.operand.shape), filters};
  view.add(filters, w.stride(0));
  for (int axis = 0; axis < kSpatialRank; ++axis) {
    const std::int64_t step = axes[axis].phases * w.stride(2 + axis);
    view.add(axes[axis].taps, -step);
    view.offset += (axes[axis].taps - 1) * step;
    shape.push_back(axes[axis].taps);
  }
  if (const auto in_place = merged(view.operand, 0, filter_axes); in_place && view.offset == 0) {
    draft.move_input(kB, *in_place, 0);
    return;
  }
  draft.move_input(kB, view.operand, view.offset);
  draft.restage_finely(kB, dense(w.dtype, shape, present_axes(pass, pass.a())), view.operand.shape);
}

void crop_input(Draft& draft, const PhasedAxes& axes) {
  const Operand& dy = draft.core().a();
  Dims shape = dy.shape;
  std::int64_t offset = 0;
  for (int axis = 0; axis < kSpatialRank; ++axis) {
    shape[2 + axis] = axes[axis].reads;
    offset += axes[axis].first_read * dy.stride(2 + axis);
  }
  if (shape != dy.shape) draft.move_input(kA, cropped(dy, shape), offset);
}

std::vector<std::string> flip_variants(const Problem& problem) {
  if (!is_data_pass(problem.op) || problem.is_packed()) return {};
  std::vector<std::string> variants;
  if (const auto axes = phased_axes(problem)) variants.emplace_back(has_phases(*axes) ? "phases" : "filter");
  // A depthwise layer stays one when it is spread, but not when it has several filters for each channel.
  const bool is_depthwise = problem.groups > 1 && problem.b().size(1) == 1;
  if (problem.stride != Spatial{1, 1, 1} && (variants.empty() || is_depthwise) &&
      phased_axes(with_spread_input(problem)))
    variants.emplace_back("spread");
  return variants;
}

void apply_flip(Draft& draft, const std::string& variant) {
  if (variant == "spread") spread_input(draft);
  const Problem pass = draft.core();
  const PhasedAxes axes = phased_axes(pass).value();
  const PhasedOutput output(pass, axes);
  if (has_phases(axes)) redirect_to_phases(draft, output);
  crop_input(draft, axes);
  flip_filter(draft, pass, axes, output.layout);
  draft.drop_stride(Op::conv, {axes[0].padding, axes[1].padding, axes[2].padding});
}

}  // namespace

Restatement make_flip() {
  return {{"flip", 1, "runs a data gradient or a transposed convolution as a forward one, with the filter flipped"},
          flip_variants,
          apply_flip};
}

}  // namespace fkq
