// Casts a problem as the product of two tensors that the copy engine can walk.
#pragma once

#include "kernels/cuda/common/cuda_stream.h"
#include "kernels/cuda/common/windows.cuh"
#include "kernels/cuda/tma/parameters.cuh"
#include "kernels/operations/conv_relation.h"

namespace fkq::cuda::tma {

/// What no tiling changes. The boxes' sizes along rows and columns are left open.
struct Product {
  Role left_role = kA;
  BoxedTensor left;
  BoxedTensor right;
  Form form = Form::along_k;
  Parameters parameters{};
};

inline int tile_terms(DType dtype) { return kRowBytes / size_of(dtype); }

inline int batch_stride(const Operand& operand) {
  return operand.rank() == 3 && operand.size(0) > 1 ? static_cast<int>(operand.stride(0)) : 0;
}

/// Settles the axis along which bias and scale vary. False if they need two.
inline bool place_affine(const Problem& gemm, int row_axis, int column_axis, Parameters& p) {
  bool follows_columns = false;
  for (const auto& [role, stride] :
       {std::pair{kBias, &p.bias_batch_stride}, std::pair{kScaleB, &p.scale_batch_stride}}) {
    const auto& values = gemm.inputs[role];
    if (!values) continue;
    const bool follows_rows = values->stride(row_axis) != 0;
    if (!values->runs_along(follows_rows ? row_axis : column_axis)) return false;
    p.affine_follows_rows |= follows_rows;
    follows_columns |= !follows_rows || values->stride(column_axis) != 0;
    *stride = batch_stride(*values);
  }
  return !(p.affine_follows_rows && follows_columns);
}

inline std::optional<Product> cast_gemm(const Problem& gemm) {
  const Operand& out = gemm.out;
  // With a column-major output, the kernel computes its transpose.
  const int column_axis = out.stride(-2) == 1 ? -2 : -1;
  const int row_axis = -3 - column_axis;
  if (out.rank() > 3 || !out.runs_along(column_axis)) return std::nullopt;
  const DType dtype = gemm.a().dtype;
  Product product{.left_role = column_axis == -1 ? kA : kB, .left = {dtype}, .right = {dtype}};
  Parameters& p = product.parameters;
  const Operand& left = *gemm.inputs[product.left_role];
  const Operand& right = *gemm.inputs[1 - product.left_role];
  const auto add_batches = [&](BoxedTensor& tensor, const Operand& operand) {
    return tensor.add_axis(batch_stride(operand) != 0 ? p.batches : 1, batch_stride(operand), 1);
  };

  p.batches = out.rank() == 3 ? static_cast<int>(right.size(0)) : 1;
  if (!right.runs_along(row_axis)) product.form = Form::along_columns;
  p.left_batch_step = batch_stride(left) != 0 ? 1 : 0;
  p.right_batch_step = batch_stride(right) != 0 ? 1 : 0;
  p.k_tiles = p.inner_tiles = static_cast<int>(ceil_div<std::int64_t>(gemm.depth(), tile_terms(dtype)));
  p.rows = static_cast<int>(out.size(row_axis));
  p.columns = static_cast<int>(out.size(column_axis));
  p.row_stride = static_cast<int>(out.stride(row_axis));
  p.batch_stride = batch_stride(out);
  p.image_columns = Divisor(p.columns);

  const int terms = tile_terms(dtype);
  bool fits = place_affine(gemm, row_axis, column_axis, p) &&
              product.left.add_axis(gemm.depth(), left.stride(column_axis), terms) &&
              product.left.add_axis(p.rows, left.stride(row_axis), 0) && add_batches(product.left, left);
  if (product.form == Form::along_columns) {
    fits = fits && is_half(dtype) && product.right.add_axis(p.columns, right.stride(column_axis), kPanelColumns) &&
           product.right.add_axis(gemm.depth(), right.stride(row_axis), 0) && add_batches(product.right, right);
  } else {
    fits = fits && product.right.add_axis(gemm.depth(), 1, terms) && add_batches(product.right, right) &&
           product.right.add_axis(p.columns, right.stride(column_axis), 0);
  }
  return fits ? std::optional(product) : std::nullopt;
}

/// Makes the pixels the rows, if the output has its channels last.
inline bool place_pixel_rows(const Problem& conv, Parameters& p) {
  const auto out = merged(permuted(conv.out, {1, 0, 2, 3, 4}), 1, 1 + kSpatialRank);
  if (!out || !out->runs_along(0)) return false;
  p.rows = static_cast<int>(out->size(1));
  p.columns = p.batch_stride = static_cast<int>(out->size(0) / conv.groups);
  p.row_stride = static_cast<int>(out->stride(1));
  p.image_columns = Divisor(p.columns);
  return true;
}

/// Makes the pixels the columns, if the output's planes are contiguous.
inline bool place_pixel_columns(const Problem& conv, Parameters& p) {
  const auto out = merged(conv.out, 2, kSpatialRank);
  if (!out || !out->runs_along(2)) return false;
  p.has_windows_on_right = p.affine_follows_rows = true;
  p.rows = static_cast<int>(out->size(1) / conv.groups);
  p.columns = static_cast<int>(out->size(0) * out->size(2));
  p.row_stride = static_cast<int>(out->stride(1));
  p.batch_stride = p.rows * p.row_stride;
  p.image_columns = Divisor(out->size(2));
  p.image_stride = batch_stride(*out);
  return true;
}

inline std::optional<Product> cast_conv(const Problem& conv) {
  const Operand& x = conv.a();
  const auto w = merged(conv.b(), 2, kSpatialRank);
  const int terms = tile_terms(x.dtype);
  const int channels = static_cast<int>(conv.b().size(1));
  // A k-tile must not reach into the next group's channels, which may hold a NaN.
  if (!w || (conv.groups > 1 && channels % terms != 0)) return std::nullopt;

  Product product{.left = {x.dtype}, .right = {x.dtype}};
  Parameters& p = product.parameters;
  if (!place_pixel_rows(conv, p) && !place_pixel_columns(conv, p)) return std::nullopt;
  p.batches = static_cast<int>(conv.groups);
  p.spatial_axes = has_depth_axis(conv) ? kSpatialRank : 2;
  p.inner_tiles = ceil_div(channels, terms);
  p.k_tiles = p.inner_tiles * static_cast<int>(w->size(2));
  p.left_batch_step = channels;
  p.right_batch_step = p.bias_batch_stride = p.scale_batch_stride = static_cast<int>(w->size(0) / conv.groups);

  bool fits = product.left.add_axis(x.size(1), x.stride(1), terms);
  for (int place = 0; place < kSpatialRank; ++place) {
    const int axis = kSpatialRank - 1 - place;
    p.windows[place] = {Divisor(conv.out.size(2 + axis)), static_cast<int>(conv.b().size(2 + axis)),
                        static_cast<int>(conv.stride[axis]), static_cast<int>(conv.dilation[axis]),
                        static_cast<int>(conv.padding[axis])};
    if (place < p.spatial_axes) fits = fits && product.left.add_axis(x.size(2 + axis), x.stride(2 + axis), 1);
  }
  fits = fits && product.left.add_axis(x.size(0), x.stride(0), 1) && product.left.walk_windows(conv, 1) &&
         product.right.add_axis(channels, w->stride(1), terms) && product.right.add_axis(w->size(2), w->stride(2), 1) &&
         product.right.add_axis(w->size(0), w->stride(0), 0);
  if (p.has_windows_on_right) {
    product.left_role = kB;
    std::swap(product.left, product.right);
    std::swap(p.left_batch_step, p.right_batch_step);
  }
  return fits ? std::optional(product) : std::nullopt;
}

/// Whether every cell of a data pass's output has the terms of one pixel and one tap.
inline bool has_filter_of_its_stride(const Problem& pass) {
  for (int axis = 0; axis < kSpatialRank; ++axis) {
    const std::int64_t taps = pass.b().size(2 + axis);
    const bool steps_by_filter = pass.stride[axis] == taps && (taps == 1 || pass.dilation[axis] == 1);
    if (!steps_by_filter || pass.padding[axis] != 0 || pass.out.size(2 + axis) != pass.a().size(2 + axis) * taps)
      return false;
  }
  return pass.groups == 1 && std::ranges::max(pass.stride) > 1;
}

/// `axes` is the order in memory of w's axes, from the slowest.
inline Scattering scattering_of(const Problem& pass, const Axes& axes) {
  const Operand& w = pass.b();
  const Operand& out = pass.out;
  Scattering scattering{.columns_per_filter = Divisor(std::max<std::int64_t>(w.stride(1), 1)),
                        .filters = Divisor(w.size(1))};
  for (int place = 0; place < Places::kAxes; ++place) {
    const int w_axis = axes[kConvRank - 1 - place];
    scattering.columns.sizes[place] = Divisor(w.size(w_axis));
    scattering.columns.strides[place] = static_cast<int>(out.stride(w_axis));
    const int x_axis = place < kSpatialRank ? kConvRank - 1 - place : 0;
    scattering.rows.sizes[place] = Divisor(pass.a().size(x_axis));
    scattering.rows.strides[place] = static_cast<int>(out.stride(x_axis) * (x_axis > 0 ? w.size(x_axis) : 1));
  }
  return scattering;
}

inline std::optional<Product> cast_data_pass(const Problem& pass) {
  const DType dtype = pass.out.dtype;
  const bool is_last = pass.out.stride(1) == 1;
  const Axes axes = layout_axes(is_last ? Layout::channels_last : Layout::channels_first, kConvRank);
  const Operand& x = pass.a();
  const Operand& w = pass.b();
  if (!is_half(dtype) || !has_filter_of_its_stride(pass) || pass.out.alignment < kFullAlignment) return std::nullopt;
  if (!is_dense(x, axes) || !is_dense(w, axes) || !is_dense(pass.out, axes)) return std::nullopt;
  if (w.size(axes.back()) % (is_last ? kRun : kPair) != 0) return std::nullopt;

  Product cast{.left = {dtype},
               .right = {dtype},
               .form = is_last ? Form::scattered_channels_last : Form::scattered_channels_first};
  Parameters& p = cast.parameters;
  const std::int64_t depth = x.size(1);
  p.batches = is_last ? 1 : static_cast<int>(x.size(0));
  p.left_batch_step = 1;
  p.k_tiles = p.inner_tiles = static_cast<int>(ceil_div<std::int64_t>(depth, tile_terms(dtype)));
  p.rows = static_cast<int>(product(x.shape) / depth / p.batches);
  p.columns = static_cast<int>(product(w.shape) / depth);
  p.batch_stride = static_cast<int>(pass.out.stride(0));
  p.scattering = scattering_of(pass, axes);
  p.run_bytes = kChunkBytes;

  const int terms = tile_terms(dtype);
  const bool left_fits = is_last
                             ? cast.left.add_axis(depth, 1, terms) && cast.left.add_axis(p.rows, depth, 0)
                             : cast.left.add_axis(p.rows, 1, kPanelColumns) && cast.left.add_axis(depth, p.rows, terms);
  const bool fits = left_fits && cast.left.add_axis(p.batches, x.stride(0), 1) &&
                    cast.right.add_axis(p.columns, 1, kPanelColumns) && cast.right.add_axis(depth, p.columns, 0) &&
                    cast.right.add_axis(1, 0, 1);
  return fits ? std::optional(cast) : std::nullopt;
}

/// Scales by block join the sums stage by stage. This is what is left for the epilogue.
inline Problem without_block_scales(Problem problem) {
  if (!problem.block) return problem;
  for (const Role role : {kScaleA, kScaleB}) problem.inputs[role].reset();
  return problem;
}

inline bool takes_block_scales(const Problem& gemm) {
  const auto is_fp8_with_scales = [&](Role factor, Role scales) {
    return gemm.inputs[factor]->dtype == DType::fp8_e4m3 && gemm.has(scales) &&
           gemm.inputs[scales]->dtype == DType::fp32;
  };
  return is_fp8_with_scales(kA, kScaleA) && is_fp8_with_scales(kB, kScaleB) && gemm.out.dtype == DType::bf16 &&
         gemm.block.terms % kRowBytes == 0 && gemm.block.columns % kPanelColumns == 0;
}

inline bool takes_types(const Problem& problem) {
  if (problem.block) return takes_block_scales(problem) && has_plain_finish(without_block_scales(problem));
  const DType dtype = problem.out.dtype;
  return has_plain_epilogue(problem) && (is_half(dtype) || (dtype == DType::fp32 && problem.may_use_tf32()));
}

/// Groups and scales by block follow the problem's own rows, so the kernel must not compute its transpose.
inline bool takes_compound(const Problem& gemm) {
  if (gemm.out.stride(-2) == 1) return false;
  return !gemm.has(kOffsets) || (gemm.out.rank() == 3 && gemm.inputs[kOffsets]->runs_along(0));
}

inline void place_block_scales(const Problem& gemm, Parameters& p) {
  const auto strides = [&](Role role, int line_axis, int k_axis) {
    const Operand& scales = *gemm.inputs[role];
    return BlockScales{nullptr, batch_stride(scales), static_cast<int>(scales.stride(line_axis)),
                       static_cast<int>(scales.stride(k_axis))};
  };
  p.left_scales = strides(kScaleA, -2, -1);
  p.right_scales = strides(kScaleB, -1, -2);
  p.block_columns = Divisor(std::min(gemm.block.columns, kMostIndexed));
  p.k_tiles_per_block = Divisor(std::min(gemm.block.terms / kRowBytes, kMostIndexed));
}

/// Nothing if the kernel cannot take it.
inline std::optional<Product> cast_problem(const Problem& problem) {
  const bool is_product = problem.op == Op::gemm || problem.op == Op::conv || is_data_pass(problem.op);
  if (!is_product || !takes_types(problem)) return std::nullopt;
  if (problem.is_compound() && !takes_compound(problem)) return std::nullopt;
  if (problem.largest_span() > kMostIndexed || std::min(problem.a().alignment, problem.b().alignment) < kFullAlignment)
    return std::nullopt;
  if (is_data_pass(problem.op)) return cast_data_pass(problem);
  auto product = problem.op == Op::gemm ? cast_gemm(without_block_scales(problem)) : cast_conv(problem);
  if (!product) return std::nullopt;
  Parameters& p = product->parameters;
  if (problem.block) place_block_scales(problem, p);
  p.run_bytes = longest_run_bytes(problem.out, {p.image_columns.value, p.image_stride, p.row_stride, p.batch_stride});
  return product;
}

}  // namespace fkq::cuda::tma
