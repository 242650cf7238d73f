#include "cli/sdk/torch/statement.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <numeric>

#include "cli/sdk/torch/job_draft.h"
#include "kernels/base/fields.h"

namespace fkq::torch {
namespace {

/// `torch.float32`, by PyTorch's number.
constexpr std::int64_t kFloatScalarType = 6;
/// Its place among the results of `convolution_backward`. That of the weights follows.
constexpr std::int64_t kInputGradient = 0;

/// Unlike an operand's, these give axes of size 1 a stride too, as PyTorch does.
Dims contiguous_strides(const Dims& shape) {
  Dims strides(shape.size());
  std::exclusive_scan(shape.rbegin(), shape.rend(), strides.rbegin(), std::int64_t{1}, std::multiplies<>());
  return strides;
}

/// A job broadcasts by itself, so an expanded axis gets size 1 again.
void shrink_if_expanded(TensorArgument& tensor, std::size_t axis) {
  if (tensor.strides[axis] == 0) tensor.shape[axis] = 1;
}

/// Weights that are mapped from a file may lie at any byte.
bool is_off_its_elements(const TensorArgument& tensor) {
  return reinterpret_cast<std::uintptr_t>(tensor.address) % size_of(tensor.dtype) != 0;
}

json::object form_of(const TensorArgument& tensor) {
  json::object form = {{"shape", to_array(tensor.shape)}, {"dtype", name_of(tensor.dtype)}};
  if (!has_no_gaps(tensor))
    form["strides"] = to_array(cropped({.shape = tensor.shape, .strides = tensor.strides}, tensor.shape).strides);
  const auto misalignment = reinterpret_cast<std::uintptr_t>(tensor.address) % kFullAlignment;
  if (misalignment != 0 && !is_off_its_elements(tensor))
    form["alignment"] = std::gcd<std::uintptr_t>(misalignment, kFullAlignment);
  return form;
}

/// PyTorch's one addend is a job's bias if it has a value for each column.
void spell_addend(const CallArguments& arguments, JobDraft& draft) {
  std::optional<TensorArgument>& c = draft.tensors[kAddend];
  require_valid(broadcast({.shape = c->shape, .strides = c->strides}, draft.result_shape).has_value());
  require_valid(arguments.row().is_fused() || c->dtype == draft.result_dtype);
  for (std::size_t axis = 0; axis < c->shape.size(); ++axis) shrink_if_expanded(*c, axis);
  const double beta = arguments.number("beta").value_or(1);
  const std::int64_t columns = draft.result_shape.back();
  const bool is_row = !c->shape.empty() && c->shape.back() == columns && product(c->shape) == columns;
  if (beta == 0) c.reset();
  if (beta != 1 || !is_row || draft.tensors[kBias]) return;
  c->shape = {columns};
  c->strides = {c->strides.back()};
  draft.tensors[kBias] = std::exchange(c, std::nullopt);
}

void spell_gemm(const CallArguments& arguments, JobDraft& draft) {
  TensorArgument& a = *draft.tensors[kA];
  TensorArgument& b = *draft.tensors[kB];
  const auto rank = std::ssize(a.shape);
  const int wanted_rank = arguments.row().rank;
  require_valid((rank == wanted_rank || (wanted_rank == 0 && (rank == 2 || rank == 3))) && std::ssize(b.shape) == rank);
  require_valid(a.shape.back() == b.shape.end()[-2] && (rank == 2 || a.shape[0] == b.shape[0]));
  draft.result_shape = a.shape;
  draft.result_shape.back() = b.shape.back();
  draft.result_strides = contiguous_strides(draft.result_shape);
  if (const auto out_dtype = arguments.integer("out_dtype")) {
    require(*out_dtype == kFloatScalarType && is_half(a.dtype) && a.device >= 0, "it has an unusual out_dtype");
    draft.result_dtype = DType::fp32;
    draft.keys["out_dtype"] = name_of(DType::fp32);
  }
  if (rank == 3) shrink_if_expanded(b.strides[0] == 0 ? b : a, 0);
  spell_transpose(draft, kA, "trans_a");
  spell_transpose(draft, kB, "trans_b");
  if (draft.tensors[kAddend]) spell_addend(arguments, draft);
  if (arguments.integer("use_gelu").value_or(0) != 0)
    draft.keys["activation"] = name_of(a.device >= 0 ? Activation::gelu_tanh : Activation::gelu);
}

bool is_transposed(const CallArguments& arguments) { return arguments.integer("transposed").value_or(0) != 0; }

/// A job's operation, and the arguments that are its factors.
struct Product {
  Op op;
  std::string_view a = "a";
  std::string_view b = "b";
};

Product product_of(const CallArguments& arguments) {
  const bool transposed = is_transposed(arguments);
  const auto wanted = arguments.integer("wanted");
  if (!wanted) return {transposed ? Op::conv_transpose : arguments.row().op};
  if (wanted == kInputGradient) return {transposed ? Op::conv : Op::conv_backward_data, "dy", "b"};
  return transposed ? Product{Op::conv_backward_weight, "dy", "a"} : Product{Op::conv_backward_weight, "a", "dy"};
}

Axes channels_last_axes(const JobDraft& draft) {
  return layout_axes(Layout::channels_last, static_cast<int>(draft.result_shape.size()));
}

/// `if_both` decides where axes of size 1 leave the layout open.
bool has_result_channels_last(const JobDraft& draft, bool if_both) {
  const bool may_be_first = has_no_gaps(draft.result_shape, draft.result_strides);
  const bool may_be_last = has_no_gaps(draft.result_shape, draft.result_strides, channels_last_axes(draft));
  require(may_be_first || may_be_last, "PyTorch gives its result an unusual layout");
  return !may_be_first || (may_be_last && if_both);
}

void spell_layouts(JobDraft& draft) {
  const Axes last = channels_last_axes(draft);
  TensorArgument& a = *draft.tensors[kA];
  TensorArgument& b = *draft.tensors[kB];
  const bool makes_weights = draft.op == Op::conv_backward_weight;
  const bool is_last = makes_weights ? has_no_gaps(a, last) && !(has_no_gaps(a) && has_no_gaps(b))
                                     : has_result_channels_last(draft, !has_no_gaps(a));
  const bool is_w_last =
      makes_weights ? has_result_channels_last(draft, is_last) : has_no_gaps(b, last) && (is_last || !has_no_gaps(b));
  if (is_last) {
    draft.keys["layout"] = name_of(Layout::channels_last);
    permute(a, last);
    if (draft.tensors[kAddend]) permute(*draft.tensors[kAddend], last);
  }
  if (makes_weights ? is_last : is_w_last) permute(b, last);
  if (is_w_last != is_last)
    draft.keys["w_layout"] = name_of(is_w_last ? Layout::channels_last : Layout::channels_first);

  if (const std::string_view key = operation_of(draft.op).shape_key; !key.empty()) {
    TensorArgument result{.shape = draft.result_shape, .strides = draft.result_strides};
    if (makes_weights ? is_w_last : is_last) permute(result, last);
    draft.keys[key] = to_array(result.shape);
  }
}

void spell_geometry(const CallArguments& arguments, JobDraft& draft) {
  const auto spell_list = [&](const char* key, std::int64_t usual) {
    const Dims values = arguments.list(key).value();
    if (std::ranges::count(values, usual) != std::ssize(values)) draft.keys[key] = to_array(values);
  };
  spell_list("stride", 1);
  spell_list("padding", 0);
  spell_list("dilation", 1);
  if (draft.op == Op::conv_transpose) spell_list("output_padding", 0);
  if (const std::int64_t groups = arguments.integer("groups").value(); groups != 1) draft.keys["groups"] = groups;
}

/// The gradients of a transposed convolution are those of an ordinary one that leads from dy back to the shape of x.
void require_way_back(const CallArguments& arguments) {
  const Dims strides = arguments.list("stride").value();
  const Dims extras = arguments.list("output_padding").value();
  // A list of one serves every axis.
  for (std::size_t axis = 0; axis < kSpatialRank && !strides.empty() && !extras.empty(); ++axis)
    require(extras[axis % extras.size()] < strides[axis % strides.size()], "its output_padding is a whole stride");
}

void spell_conv(const CallArguments& arguments, const RunOriginal& run_original, JobDraft& draft) {
  require(arguments.number("beta").value_or(1) == 1, "it scales its residual");
  if (is_transposed(arguments) && arguments.integer("wanted")) require_way_back(arguments);
  adopt_result(run_original(), draft);
  require_valid(draft.result_dtype == draft.tensors[kA]->dtype);
  for (const Role role : {kA, kB, kAddend})
    require_valid(!draft.tensors[role] || draft.tensors[role]->shape.size() == draft.result_shape.size());
  spell_layouts(draft);
  spell_geometry(arguments, draft);
}

void spell_flags(const CallArguments& arguments, JobDraft& draft) {
  const auto is_set = [&](std::string_view name, Flag flag) {
    return arguments.integer(name).value_or(arguments.has(flag) ? 1 : 0) != 0;
  };
  const bool is_cudnns = arguments.row().op == Op::conv && is_set("cudnn", kCudnn);
  const bool allows_tf32 = is_cudnns ? is_set("allow_tf32", kConvTf32) : arguments.has(kMatmulTf32);
  const TensorArgument& a = *draft.tensors[kA];
  if (allows_tf32 && a.dtype == DType::fp32 && a.device >= 0) draft.keys["allow_tf32"] = true;
  if (arguments.has(kDeterministic) || (is_cudnns && is_set("deterministic", kCudnnDeterministic)))
    draft.keys["deterministic"] = true;
}

JobDraft begin_draft(const CallArguments& arguments) {
  const Product pass = product_of(arguments);
  JobDraft draft{pass.op,
                 {arguments.tensor(pass.a), arguments.tensor(pass.b), arguments.tensor("c"), arguments.tensor("bias"),
                  arguments.tensor("scale_a"), arguments.tensor("scale"), arguments.tensor("offsets")}};
  const bool is_scaled = arguments.row().place_of("scale_a") >= 0;
  const auto has_usual_type = [&](Role role) {
    const auto& tensor = draft.tensors[role];
    return tensor ? tensor->dtype <= DType::bf16 || (role <= kB && is_scaled && is_fp8(tensor->dtype)) : role > kB;
  };
  require(arguments.are_plain() && std::ranges::all_of(std::array{kA, kB, kAddend, kBias, kScaleB}, has_usual_type),
          "its tensors are not plain values of fp64, fp32, fp16 or bf16");
  const TensorArgument& a = *draft.tensors[kA];
  require_valid(draft.tensors[kB]->dtype == a.dtype || is_scaled);
  for (const auto& tensor : draft.tensors) {
    require_valid(!tensor || tensor->device == a.device);
    require(!tensor || product(tensor->shape) > 0, "a tensor is empty");
  }
  for (const char* name : {"alpha", "beta", "clip"})
    require(class_of(arguments.number(name).value_or(1)) != NumberClass::beyond_float,
            "a factor is outside the range of fp32");
  // Whether NaNs in the factors then reach the result depends on PyTorch's backend.
  require(arguments.number("alpha") != 0.0, "alpha is 0");
  draft.result_dtype = a.dtype;
  const Activation activation = parse_name<Activation>(
      "activation", arguments.text("activation").value_or(std::string(name_of(arguments.row().activation))));
  if (activation != Activation::identity) draft.keys["activation"] = name_of(activation);
  if (activation == Activation::relux) draft.keys["clip"] = 1;
  return draft;
}

/// Whether a kernel could write to it. PyTorch resizes one that is empty, and warns of any other that does not fit.
bool examine_out(const CallArguments& arguments, const JobDraft& draft) {
  const auto out = arguments.tensor("out");
  if (!out) return false;
  const bool is_addend = out->place == arguments.row().place_of("c");
  require_valid(out->dtype == draft.result_dtype && out->device == draft.tensors[kA]->device);
  require_valid(out->shape == draft.result_shape || (product(out->shape) == 0 && !is_addend));
  if (out->shape != draft.result_shape) return false;
  require(distinct({.shape = out->shape, .strides = out->strides}).shape == out->shape, "its output is expanded");
  return !is_addend && has_no_gaps(*out) && reinterpret_cast<std::uintptr_t>(out->address) % kFullAlignment == 0;
}

bool is_out_like_addend(const CallArguments& arguments) {
  const auto out = arguments.tensor("out");
  const auto addend = arguments.tensor("c");
  return out && addend && out->shape == addend->shape && out->strides == addend->strides;
}

Job job_of(const JobDraft& draft) try {
  json::object job = {{"op", name_of(draft.op)}};
  for (int role = 0; role < kRoleCount; ++role) {
    if (draft.tensors[role]) job[role_name(draft.op, role)] = form_of(*draft.tensors[role]);
  }
  job.insert(draft.keys.begin(), draft.keys.end());
  return parse_job(job);
} catch (const Error&) {
  // The parser's message has the sizes in it, and reasons should be few.
  refuse("a tensor overlaps itself, or is broadcast where a job cannot do that");
}

}  // namespace

NumberClass class_of(double number) {
  if (number == 0) return NumberClass::zero;
  if (number == 1) return NumberClass::one;
  const bool is_in_range = std::abs(number) >= FLT_MIN && std::abs(number) <= FLT_MAX;
  return is_in_range ? NumberClass::other : NumberClass::beyond_float;
}

Statement state(const Call& call, const RunOriginal& run_original) {
  const CallArguments arguments(call);
  const OperatorRow& row = arguments.row();
  JobDraft draft = begin_draft(arguments);
  if (row.is_compound()) {
    spell_compound(arguments, run_original, draft);
  } else if (row.op == Op::gemm) {
    spell_gemm(arguments, draft);
  } else {
    spell_conv(arguments, run_original, draft);
  }
  spell_flags(arguments, draft);

  const auto place_of_number = [&](const char* name) { return arguments.number(name) ? row.place_of(name) : -1; };
  Statement statement{.job = job_of(draft),
                      .device = draft.tensors[kA]->device,
                      .alpha = place_of_number("alpha"),
                      .beta = draft.tensors[kAddend] ? place_of_number("beta") : -1,
                      .clip = place_of_number("clip"),
                      .out = row.place_of("out"),
                      .result = {.dtype = static_cast<int>(draft.result_dtype), .rank = std::ssize(draft.result_shape)},
                      .out_fits = examine_out(arguments, draft),
                      .out_is_like_addend = is_out_like_addend(arguments)};
  require_valid(product(statement.job.shape) == product(draft.result_shape));
  for (int role = 0; role < kRoleCount; ++role) {
    const std::optional<TensorArgument>& tensor = draft.tensors[role];
    statement.inputs[role] = tensor ? tensor->place : -1;
    statement.needs_copy[role] = tensor && is_off_its_elements(*tensor);
  }
  std::ranges::copy(draft.result_shape, statement.result.shape.begin());
  std::ranges::copy(draft.result_strides, statement.result.strides.begin());
  return statement;
}

Arguments Statement::arguments_of(const Call& call) const {
  Arguments arguments;
  for (int role = 0; role < kRoleCount; ++role) {
    if (inputs[role] >= 0) arguments.inputs[role] = call.addresses[inputs[role]];
  }
  if (alpha >= 0) arguments.scalars.alpha = call.numbers[alpha];
  if (beta >= 0) arguments.scalars.beta = call.numbers[beta];
  if (clip >= 0) arguments.scalars.clip = call.numbers[clip];
  return arguments;
}

Call Statement::call_with(Call call, const Arguments& arguments) const {
  // The shim keeps the call's own tensor where it finds null.
  call.addresses = {};
  for (int role = 0; role < kRoleCount; ++role) {
    if (inputs[role] >= 0) call.addresses[inputs[role]] = const_cast<void*>(arguments.inputs[role]);
  }
  if (alpha >= 0) call.numbers[alpha] = arguments.scalars.alpha;
  if (beta >= 0) call.numbers[beta] = arguments.scalars.beta;
  return call;
}

}  // namespace fkq::torch
