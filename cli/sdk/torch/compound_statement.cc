// States PyTorch's grouped and scaled products, and the pass's grouped and gated ones.
#include "cli/sdk/torch/job_draft.h"
#include "kernels/base/fields.h"

namespace fkq::torch {
namespace {

/// The side of PyTorch's blocks of fp32 scales.
constexpr std::int64_t kScaleBlockSide = 128;
/// `ScalingType`, by PyTorch's numbers.
constexpr std::int64_t kByTensor = 0;
constexpr std::int64_t kByRow = 1;
constexpr std::int64_t kByRunOfTerms = 4;
constexpr std::int64_t kBySquare = 5;
constexpr std::string_view kUnknownScales = "its scales go neither by tensor, by row, nor by 1x128 and 128x128";

/// If `scales` has one value, or one for each of `count` along `axis`, it becomes a vector.
bool flatten(TensorArgument& scales, int axis, std::int64_t count) {
  if (product(scales.shape) == 1) {
    scales.shape = scales.strides = {1};
    return true;
  }
  if (scales.shape.size() != 2 || scales.shape[axis] != count || scales.shape[1 - axis] != 1) return false;
  scales.shape = {count};
  scales.strides = {scales.strides[axis]};
  return true;
}

/// `_scaled_mm` tells the kind of scales from their shapes, and `_scaled_mm_v2` is told.
void spell_scales(const CallArguments& arguments, JobDraft& draft) {
  const std::int64_t m = draft.result_shape[0];
  const std::int64_t n = draft.result_shape[1];
  const std::int64_t along_k = ceil_div(draft.tensors[kA]->shape[1], kScaleBlockSide);
  const std::int64_t along_n = ceil_div(n, kScaleBlockSide);
  const auto has_recipes = [&](std::int64_t of_a, std::int64_t of_b) {
    const auto recipe = arguments.list("recipe_a");
    return !recipe || (recipe == Dims{of_a} && arguments.list("recipe_b") == Dims{of_b});
  };
  TensorArgument of_a = draft.tensors[kScaleA].value();
  TensorArgument of_b = draft.tensors[kScaleB].value();
  require(of_a.dtype == DType::fp32 && of_b.dtype == DType::fp32, kUnknownScales);
  if ((has_recipes(kByTensor, kByTensor) || has_recipes(kByRow, kByRow)) && flatten(of_a, 0, m) &&
      flatten(of_b, 1, n)) {
    draft.tensors[kScaleA] = of_a;
    draft.tensors[kScaleB] = of_b;
    return;
  }

  // b's scales may be padded along k.
  TensorArgument& squares = *draft.tensors[kScaleB];
  const bool has_squares = squares.shape.size() == 2 && squares.shape[0] >= along_k && squares.shape[1] == along_n;
  require(has_recipes(kByRunOfTerms, kBySquare) && has_squares && draft.tensors[kScaleA]->shape == Dims{m, along_k},
          kUnknownScales);
  squares.shape[0] = along_k;
  permute(squares, {1, 0});
  draft.keys["block"] = json::array{kScaleBlockSide, kScaleBlockSide};
}

}  // namespace

void spell_compound(const CallArguments& arguments, const RunOriginal& run_original, JobDraft& draft) {
  const bool has_groups = draft.tensors[kOffsets].has_value();
  require(draft.tensors[kA]->shape.size() == 2 && draft.tensors[kB]->shape.size() == (has_groups ? 3 : 2),
          "its groups are not rows of the first factor");
  require(!arguments.tensor("scale_result"), "it scales its result");
  require(arguments.list("contraction").value_or(Dims()).empty(), "it names the axes that it sums over");
  adopt_result(run_original(), draft);
  require(is_half(draft.result_dtype) || draft.result_dtype == DType::fp32, "it has an unusual out_dtype");
  require(has_no_gaps(draft.result_shape, draft.result_strides), "PyTorch gives its result an unusual layout");
  draft.keys["out_dtype"] = name_of(draft.result_dtype);
  if (arguments.row().place_of("scale_a") >= 0) spell_scales(arguments, draft);
  if (arguments.row().name == kGatedGemm) draft.keys["gate"] = true;
  if (auto& bias = draft.tensors[kBias]; bias && bias->shape.size() != 1)
    require(flatten(*bias, 1, draft.result_shape[1]), "its bias is no row");
  spell_transpose(draft, kA, "trans_a");
  spell_transpose(draft, kB, "trans_b");
}

}  // namespace fkq::torch
