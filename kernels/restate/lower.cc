// A convolution as a GEMM: [groups, images] matrices of pixels by terms, times terms by filters. Its weight
// gradient is the product of the same windows with dy, summed over all images and pixels.
#include "kernels/operations/gemm.h"
#include "kernels/restate/restatements.h"
#include "kernels/runtime/matrix.h"

namespace fkq {
namespace {

constexpr int kTermAxes = 1 + kSpatialRank;
/// Unfolding multiplies x by the number of taps. Past this, `split` has to come first.
constexpr double kMostUnfoldedBytes = 0x1p34;
/// A weight gradient cannot be split, and shares the memory with a training step's activations.
constexpr double kMostUnfoldedBatchBytes = 0x1p31;

double unfolded_bytes(const Problem& conv) {
  const std::int64_t filters = conv.out.size(1) / conv.groups;
  return flops(conv) / 2 / static_cast<double>(filters) * size_of(conv.a().dtype);
}

/// Its operands are still those of the convolution.
Problem as_gemm(Problem pass) {
  pass.op = Op::gemm;
  pass.stride = pass.dilation = {1, 1, 1};
  pass.padding = {};
  pass.groups = 1;
  return pass;
}

/// Terms are numbered in the order in which w holds them, so that w is never copied.
bool channels_vary_fastest(const Problem& conv) { return present_axes(conv, conv.b()).back() == 1; }

/// Every window of x: [groups, images, depth, height, width, then the four axes of terms].
Operand windows_of(const Problem& conv, const Operand& x) {
  Operand windows = permuted(divided(x, 1, conv.groups), {1, 0, 3, 4, 5, 2});
  for (int axis = 0; axis < kSpatialRank; ++axis) {
    windows.shape[2 + axis] = conv.out.size(2 + axis);
    windows.strides[2 + axis] = x.stride(2 + axis) * conv.stride[axis];
    windows.shape.push_back(conv.b().size(2 + axis));
    windows.strides.push_back(x.stride(2 + axis) * conv.dilation[axis]);
  }
  if (channels_vary_fastest(conv)) windows = permuted(windows, {0, 1, 2, 3, 4, 6, 7, 8, 5});
  return cropped(windows, windows.shape);
}

/// The windows as matrices where they lie, if no two overlap or leave uneven gaps.
std::optional<Operand> windows_in_place(const Operand& windows) {
  auto matrices = merged(windows, kConvRank, kTermAxes);
  if (matrices) matrices = merged(*matrices, 2, kSpatialRank);
  return matrices && as_matrix(*matrices) ? matrices : std::nullopt;
}

bool is_padded(const Problem& conv) {
  for (int axis = 0; axis < kSpatialRank; ++axis) {
    if (conv.padding[axis] > 0 || conv.padding_after(axis) > 0) return true;
  }
  return false;
}

void pad_image(Draft& draft, const Problem& conv) {
  Dims shape = conv.a().shape;
  for (int axis = 0; axis < kSpatialRank; ++axis) shape[2 + axis] += conv.padding[axis] + conv.padding_after(axis);
  draft.gather(kA, conv.a(), dense(conv.a().dtype, shape, present_axes(conv, conv.a())), conv.padding);
}

/// Whether the windows are wide and far apart, as a vision transformer's patches are. Their terms are then neighbours
/// in x, and their pixels are not.
bool has_patches(const Problem& conv) {
  constexpr std::int64_t kLeastWidth = 8;
  constexpr std::int64_t kLeastStride = 5;
  return conv.a().runs_along(-1) && conv.b().size(4) >= kLeastWidth && conv.stride[2] >= kLeastStride;
}

/// Whether the usual copy has each window's terms side by side, or else each term's pixels.
bool unfolds_by_rows(const Problem& conv) { return conv.out.runs_along(1) || size_of(conv.a().dtype) == 1; }

Operand unfold(Draft& draft, const Problem& conv, bool by_rows) {
  if (is_padded(conv)) pad_image(draft, conv);
  const Operand windows = windows_of(conv, draft.core().a());
  if (auto in_place = windows_in_place(windows)) return *in_place;

  const Dims shape = {conv.groups, conv.out.size(0), product(conv.out.shape) / conv.out.size(0) / conv.out.size(1),
                      conv.depth()};
  Operand matrices = staging_for(dense(windows.dtype, shape), windows.dtype, shape, matrix_axes(4, by_rows),
                                 kFullAlignment / size_of(windows.dtype));
  Operand target = matrices;
  for (int axis = 2; axis < windows.rank() - 1; ++axis) {
    if (axis != kConvRank - 1) target = divided(target, axis, windows.shape[axis]);
  }
  draft.gather(kA, windows, target);
  matrices.constant = windows.constant;
  return matrices;
}

/// Something shaped like the output, as [groups, images, pixels, filters].
std::optional<Operand> as_products(const Problem& conv, const Operand& operand) {
  const auto products = merged(divided(operand, 1, conv.groups), 3, kSpatialRank);
  return products ? std::optional(permuted(*products, {1, 0, 3, 2})) : std::nullopt;
}

std::optional<Operand> as_filters(const Problem& conv) {
  const auto w = merged(channels_vary_fastest(conv) ? permuted(conv.b(), {0, 2, 3, 4, 1}) : conv.b(), 1, kTermAxes);
  if (!w) return std::nullopt;
  Operand filters = permuted(divided(divided(*w, 0, conv.groups), 1, 1), {0, 1, 3, 2});
  filters.shape[1] = conv.out.size(0);
  return filters;
}

/// Only x is ever copied, so the others must have no gaps within a filter or an image.
bool others_are_matrices(const Problem& conv) {
  const auto fits = [&](Role role) { return !conv.has(role) || as_products(conv, *conv.inputs[role]); };
  return as_filters(conv) && as_products(conv, conv.out) && fits(kAddend) && fits(kBias) && fits(kScaleB);
}

/// Windows, or dy with its channels cut into groups, as [groups, pixels of all images, the rest], where they lie.
std::optional<Operand> as_pixel_rows(const Operand& grouped) {
  auto rows = merged(grouped, kConvRank, grouped.rank() - kConvRank);
  if (rows) rows = merged(*rows, 1, 1 + kSpatialRank);
  return rows && as_matrix(*rows) ? rows : std::nullopt;
}

/// The same, from a copy if need be. That runs along the channels if they are whole vectors, or else along the pixels.
Operand stage_pixel_rows(Draft& draft, Role role, const Operand& grouped) {
  if (auto in_place = as_pixel_rows(grouped)) return *in_place;
  const std::int64_t vector = kFullAlignment / size_of(grouped.dtype);
  const std::int64_t columns = product({grouped.shape.begin() + kConvRank, grouped.shape.end()});
  const Dims shape = {grouped.size(0), product(grouped.shape) / grouped.size(0) / columns, columns};
  const bool by_rows = grouped.stride(-1) == 1 && grouped.size(-1) % vector == 0;
  draft.move_input(role, grouped, 0);
  draft.restage_finely(role,
                       staging_for(dense(grouped.dtype, shape), grouped.dtype, shape, matrix_axes(3, by_rows), vector),
                       grouped.shape);
  return *draft.core().inputs[role];
}

Operand grouped_pixels(const Problem& conv) { return permuted(divided(conv.out, 1, conv.groups), {1, 0, 3, 4, 5, 2}); }

/// Something shaped like w, as [groups, terms, filters].
std::optional<Operand> as_weight_sums(const Problem& conv, const Operand& operand) {
  const auto w = merged(channels_vary_fastest(conv) ? permuted(operand, {0, 2, 3, 4, 1}) : operand, 1, kTermAxes);
  return w ? std::optional(permuted(divided(*w, 0, conv.groups), {0, 2, 1})) : std::nullopt;
}

std::vector<std::string> weight_pass_variants(const Problem& pass) {
  const Problem conv = as_forward(pass);
  if (!as_weight_sums(conv, pass.out) || !as_weight_sums(conv, pass.inputs[kAddend].value_or(pass.out))) return {};
  if (!is_padded(conv) && as_pixel_rows(windows_of(conv, conv.a())) && as_pixel_rows(grouped_pixels(conv)))
    return {"view"};
  if (unfolded_bytes(conv) > kMostUnfoldedBatchBytes) return {};
  return {"unfold"};
}

void lower_weight_pass(Draft& draft) {
  const Problem conv = as_forward(draft.core());
  Problem gemm = as_gemm(draft.core());
  if (is_padded(conv)) pad_image(draft, conv);
  gemm.inputs[kA] = permuted(stage_pixel_rows(draft, kA, windows_of(conv, draft.core().a())), {0, 2, 1});
  gemm.inputs[kB] = stage_pixel_rows(draft, kB, grouped_pixels(conv));
  gemm.out = as_weight_sums(conv, gemm.out).value();
  if (auto& addend = gemm.inputs[kAddend]) addend = as_weight_sums(conv, *addend);
  draft.reinterpret(with_merged_batches(std::move(gemm)));
}

std::vector<std::string> lower_variants(const Problem& problem) {
  if (problem.is_packed()) return {};
  if (problem.op == Op::conv_backward_weight) return weight_pass_variants(problem);
  if (problem.op != Op::conv || !others_are_matrices(problem)) return {};
  if (!is_padded(problem) && windows_in_place(windows_of(problem, problem.a()))) return {"view"};
  if (unfolded_bytes(problem) > kMostUnfoldedBytes) return {};
  if (has_patches(problem) && !unfolds_by_rows(problem)) return {"patches", "unfold"};
  return {"unfold"};
}

void lower_forward_pass(Draft& draft, const std::string& variant) {
  const Problem conv = draft.core();
  Problem gemm = as_gemm(conv);
  gemm.inputs[kA] = unfold(draft, conv, variant == "patches" || unfolds_by_rows(conv));
  gemm.inputs[kB] = as_filters(conv).value();
  gemm.out = as_products(conv, conv.out).value();
  for (const Role role : {kAddend, kBias, kScaleB}) {
    if (conv.has(role)) gemm.inputs[role] = as_products(conv, *conv.inputs[role]);
  }
  draft.reinterpret(with_merged_batches(std::move(gemm)));
}

void apply_lower(Draft& draft, const std::string& variant) {
  if (draft.core().op == Op::conv) {
    lower_forward_pass(draft, variant);
  } else {
    lower_weight_pass(draft);
  }
}

}  // namespace

Restatement make_lower() {
  return {{"lower", 1,
           "runs a convolution or its weight gradient as a GEMM, unfolding x unless its windows already form a matrix"},
          lower_variants,
          apply_lower};
}

}  // namespace fkq
