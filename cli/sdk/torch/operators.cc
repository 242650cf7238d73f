#include "cli/sdk/torch/operators.h"

#include <algorithm>
#include <deque>
#include <iterator>
#include <sstream>

namespace fkq::torch {
namespace {

/// Every other convolution of PyTorch's, and each with an `out`, calls one of these. An operator with an `out` or a
/// `c/out` follows its functional form.
constexpr auto kOperatorRows = std::to_array<OperatorRow>({
    {"aten::mm", "a b", Op::gemm, 2},
    {"aten::mm.out", "a b out", Op::gemm, 2},
    {"aten::mm.dtype", "a b out_dtype", Op::gemm, 2},
    {"aten::addmm", "c a b beta alpha", Op::gemm, 2},
    {"aten::addmm.out", "c a b beta alpha out", Op::gemm, 2},
    {"aten::addmm_", "c/out a b beta alpha", Op::gemm, 2},
    {"aten::_addmm_activation", "c a b beta alpha use_gelu", Op::gemm, 2, Activation::relu},
    {"aten::_addmm_activation.out", "c a b beta alpha use_gelu out", Op::gemm, 2, Activation::relu},
    {"aten::bmm", "a b", Op::gemm, 3},
    {"aten::bmm.out", "a b out", Op::gemm, 3},
    {"aten::bmm.dtype", "a b out_dtype", Op::gemm, 3},
    {"aten::baddbmm", "c a b beta alpha", Op::gemm, 3},
    {"aten::baddbmm.out", "c a b beta alpha out", Op::gemm, 3},
    {"aten::baddbmm_", "c/out a b beta alpha", Op::gemm, 3},
    {"aten::_grouped_mm", "a b offsets bias _", Op::gemm},
    {"aten::_scaled_mm", "a b scale_a scale bias scale_result _ _", Op::gemm},
    {"aten::_scaled_mm.out", "a b scale_a scale bias scale_result _ _ out", Op::gemm},
    {"aten::_scaled_mm_v2", "a b scale_a recipe_a _ scale recipe_b _ bias _ contraction _", Op::gemm},
    {"aten::_scaled_mm_v2.out", "a b scale_a recipe_a _ scale recipe_b _ bias _ contraction _ out", Op::gemm},
    {"aten::_convolution",
     "a b bias stride padding dilation transposed output_padding groups _ deterministic cudnn allow_tf32", Op::conv},
    {"aten::cudnn_convolution_relu", "a b bias stride padding dilation groups", Op::conv, 0, Activation::relu},
    {"aten::cudnn_convolution_add_relu", "a b c beta bias stride padding dilation groups", Op::conv, 0,
     Activation::relu},
    {"aten::convolution_backward", "dy a b _ stride padding dilation transposed output_padding groups wanted",
     Op::conv},
    {"fkq::gemm", "a b c bias scale activation clip", Op::gemm},
    {"fkq::grouped_gemm", "a b offsets", Op::gemm},
    {kGatedGemm, "a b offsets bias activation clip", Op::gemm},
    {"fkq::conv", "a b c bias scale stride padding dilation transposed output_padding groups activation clip _",
     Op::conv},
    {"fkq::conv_gradient", "dy a b stride padding dilation transposed output_padding groups wanted _", Op::conv},
});

std::vector<std::string> argument_names(const OperatorRow& row) {
  std::istringstream text{std::string(row.arguments)};
  return {std::istream_iterator<std::string>(text), {}};
}

/// Those that follow `start`, the first word of an argument.
std::int64_t words_after(const std::int64_t* start) {
  constexpr int kWordsBeforeShape = 3;
  const auto kind = static_cast<Word>(start[0]);
  if (kind == Word::tensor) return kWordsBeforeShape + 2 * start[kWordsBeforeShape];
  if (kind == Word::list || kind == Word::text) return 1 + start[1];
  return kind == Word::integer ? 1 : 0;
}

}  // namespace

int OperatorRow::place_of(std::string_view argument) const {
  int place = 0;
  for (std::size_t start = 0; start < arguments.size(); ++place) {
    const std::string_view name = arguments.substr(start, arguments.find(' ', start) - start);
    if (name == argument || (name == "c/out" && (argument == "c" || argument == "out"))) return place;
    start += name.size() + 1;
  }
  return -1;
}

std::span<const OperatorRow> operator_rows() { return kOperatorRows; }

std::span<const Operator> operators_for_shims() {
  static std::deque<std::string> names;
  static const std::vector<Operator> kOperators = [] {
    std::vector<Operator> operators;
    for (const OperatorRow& row : kOperatorRows) {
      const std::size_t dot = std::min(row.name.find('.'), row.name.size());
      Operator shown{.name = names.emplace_back(row.name.substr(0, dot)).c_str(),
                     .overload = names.emplace_back(row.name.substr(std::min(dot + 1, row.name.size()))).c_str(),
                     .argument_count = std::ssize(argument_names(row)),
                     .functional = std::ssize(operators),
                     .out = row.place_of("out"),
                     .mask = row.is_fused() ? -1 : row.place_of("wanted")};
      if (shown.out >= 0) shown.functional = operators.back().functional;
      for (const char* name : {"alpha", "beta", "clip"}) {
        if (const int place = row.place_of(name); place >= 0) shown.numbers |= 1 << place;
      }
      operators.push_back(shown);
    }
    return operators;
  }();
  return kOperators;
}

CallArguments::CallArguments(const Call& call) : call_(call) {
  for (std::int64_t start = 0; start < call.word_count; start += 1 + words_after(&call.words[start]))
    starts_.push_back(start);
}

bool CallArguments::are_plain() const {
  const std::vector<std::string> names = argument_names(row());
  for (std::size_t place = 0; place < names.size(); ++place) {
    if (names[place] != "_" && static_cast<Word>(call_.words[starts_.at(place)]) == Word::other) return false;
  }
  return true;
}

const std::int64_t* CallArguments::find(std::string_view name, Word kind) const {
  const int place = row().place_of(name);
  if (place < 0) return nullptr;
  const std::int64_t* const start = &call_.words[starts_.at(place)];
  return static_cast<Word>(*start) == kind ? start + 1 : nullptr;
}

std::optional<TensorArgument> CallArguments::tensor(std::string_view name) const {
  const std::int64_t* const words = find(name, Word::tensor);
  if (words == nullptr) return std::nullopt;
  const int place = row().place_of(name);
  const std::int64_t rank = words[2];
  const std::int64_t* const shape = words + 3;
  return TensorArgument{.dtype = static_cast<DType>(words[0]),
                        .device = static_cast<int>(words[1]),
                        .shape = {shape, shape + rank},
                        .strides = {shape + rank, shape + 2 * rank},
                        .place = place,
                        .address = call_.addresses[place]};
}

std::optional<std::int64_t> CallArguments::integer(std::string_view name) const {
  const std::int64_t* const words = find(name, Word::integer);
  return words != nullptr ? std::optional(*words) : std::nullopt;
}

std::optional<double> CallArguments::number(std::string_view name) const {
  if (find(name, Word::number) == nullptr) return std::nullopt;
  return call_.numbers[row().place_of(name)];
}

std::optional<Dims> CallArguments::list(std::string_view name) const {
  const std::int64_t* const words = find(name, Word::list);
  if (words == nullptr) return std::nullopt;
  return Dims(words + 1, words + 1 + *words);
}

std::optional<std::string> CallArguments::text(std::string_view name) const {
  const std::int64_t* const words = find(name, Word::text);
  if (words == nullptr) return std::nullopt;
  return std::string(words + 1, words + 1 + *words);
}

}  // namespace fkq::torch
