#include "kernels/operations/gemm.h"
#include "kernels/restate/restatements.h"

namespace fkq {
namespace {

/// Whether a convolution has a stride, and only where its filter has one tap and meets no padding.
bool skips_inputs(const Problem& conv) {
  for (int axis = 0; axis < kSpatialRank; ++axis) {
    const bool is_padded = conv.padding[axis] != 0 || conv.padding_after(axis) != 0;
    if (conv.stride[axis] > 1 && (conv.b().size(2 + axis) > 1 || is_padded)) return false;
  }
  return std::ranges::max(conv.stride) > 1;
}

/// Leaves a convolution of stride 1 over the inputs that it uses.
void drop_skipped_inputs(Draft& draft) {
  const Problem& conv = draft.core();
  Operand used = conv.a();
  for (int axis = 0; axis < kSpatialRank; ++axis) {
    if (conv.stride[axis] == 1) continue;
    used.shape[2 + axis] = conv.out.size(2 + axis);
    used.strides[2 + axis] *= conv.stride[axis];
  }
  draft.move_input(kA, cropped(used, used.shape), 0);
  draft.drop_stride(Op::conv, conv.padding);
}

void rearrange_conv(Draft& draft, const std::string& variant) {
  if (variant == "nhwc used inputs") drop_skipped_inputs(draft);
  const Axes axes =
      layout_axes(variant.starts_with("nhwc") ? Layout::channels_last : Layout::channels_first, kConvRank);
  for (const Role role : {kA, kB}) {
    const Operand& input = *draft.core().inputs[role];
    if (!is_dense(input, axes)) draft.restage(role, dense(input.dtype, input.shape, axes));
  }
  const Operand out = draft.core().out;
  if (!variant.ends_with("inputs") && !is_dense(out, axes)) {
    draft.redirect(out.shape, dense(out.dtype, out.shape, axes).strides);
  }
}

std::vector<std::string> conv_variants(const Problem& conv) {
  std::vector<std::string> variants;
  for (const Layout layout : {Layout::channels_last, Layout::channels_first}) {
    const Axes axes = layout_axes(layout, kConvRank);
    const bool inputs_differ = !is_dense(conv.a(), axes) || !is_dense(conv.b(), axes);
    const bool out_differs = !is_dense(conv.out, axes);
    if (inputs_differ || out_differs) variants.emplace_back(layout == Layout::channels_last ? "nhwc" : "nchw");
    // Matrix units want channels last in the inputs, and some kernels can write either layout.
    if (!inputs_differ || !out_differs || layout != Layout::channels_last || conv.op != Op::conv) continue;
    variants.emplace_back("nhwc inputs");
    if (skips_inputs(conv)) variants.emplace_back("nhwc used inputs");
  }
  return variants;
}

bool has_one_batch_stride(const Operand& operand) {
  return operand.rank() <= 3 || merged(operand, 0, operand.rank() - 2).has_value();
}

/// Leaves the GEMM one batch axis at most, and with `along_k` both factors contiguous along k.
void rearrange_gemm(Draft& draft, bool along_k) {
  for (const Role role : {kA, kB}) {
    const Operand factor = *draft.core().inputs[role];
    const bool transposes = along_k && !factor.runs_along(-1 - role);
    const Axes axes = along_k ? matrix_axes(factor.rank(), role == kA) : present_axes(draft.core(), factor);
    if (!has_one_batch_stride(factor)) {
      draft.restage(role, dense(factor.dtype, factor.shape, axes));
    } else if (transposes) {
      draft.restage(role, staging_for(factor, factor.dtype, factor.shape, axes));
    }
  }
  if (draft.core().out.rank() <= 3) return;
  if (with_merged_batches(draft.core()).out.rank() > 3) redirect_densely(draft);
  draft.reinterpret(with_merged_batches(draft.core()));
}

std::vector<std::string> layout_variants(const Problem& problem) {
  if (problem.is_packed()) return {};
  if (is_convolution(problem.op)) return conv_variants(problem);
  if (problem.op != Op::gemm) return {};
  std::vector<std::string> variants;
  if (problem.out.rank() > 3) variants.emplace_back("one batch");
  if (!problem.a().runs_along(-1) || !problem.b().runs_along(-2)) variants.emplace_back("along k");
  return variants;
}

void apply_layout(Draft& draft, const std::string& variant) {
  if (is_convolution(draft.core().op)) {
    rearrange_conv(draft, variant);
  } else {
    rearrange_gemm(draft, variant == "along k");
  }
}

}  // namespace

Restatement make_layout() {
  return {{"layout", 1, "moves a convolution's channels, or transposes a GEMM's factors and flattens its batches"},
          layout_variants,
          apply_layout};
}

}  // namespace fkq
