#include "kernels/problem/problem.h"

#include <algorithm>
#include <limits>

#include <fmt/format.h>

#include "kernels/base/names.h"

namespace fkq {
namespace {

/// Joins `axis` with the next one in every operand. b has no m axis: if `into_rows`, it drops its batch axis instead.
bool merge_everywhere(Problem& problem, int axis, bool into_rows) {
  Problem result = problem;
  const auto merge = [&](Operand& operand) {
    auto joined = merged(operand, axis, 2);
    if (joined) operand = *joined;
    return joined.has_value();
  };
  if (into_rows) {
    const bool is_interleaved = std::ranges::any_of(std::array{&problem.a(), &problem.b(), &std::as_const(problem.out)},
                                                    [](const Operand* one) { return one->order != Order::strided; });
    if (problem.b().strides[axis] != 0 || (is_interleaved && problem.out.shape[axis] != 1)) return false;
    result.inputs[kB]->shape[axis] = 1;
  }
  for (auto& input : result.inputs) {
    if (input && !merge(*input)) return false;
  }
  if (!merge(result.out)) return false;
  problem = std::move(result);
  return true;
}

std::string describe_conv(const Problem& problem) {
  int first = 0;
  while (first < kSpatialRank - 1 && problem.out.size(2 + first) == 1 && problem.b().size(2 + first) == 1) ++first;
  const auto spatial = [&](const auto& values) {
    return fmt::to_string(fmt::join(values.end() - kSpatialRank + first, values.end(), "x"));
  };
  const bool channels_last = !is_dense(problem.a()) || !is_dense(problem.out);
  std::string text =
      fmt::format("{} n{} {}>{} {} filter {}", channels_last ? "nhwc" : "nchw", problem.a().size(0),
                  problem.a().size(1), problem.out.size(1), spatial(problem.a().shape), spatial(problem.b().shape));
  if (problem.stride != Spatial{1, 1, 1}) text += " stride " + spatial(problem.stride);
  if (problem.dilation != Spatial{1, 1, 1}) text += " dilation " + spatial(problem.dilation);
  if (problem.groups != 1) text += fmt::format(" groups {}", problem.groups);
  return text;
}

}  // namespace

bool Problem::has_epilogue() const {
  return has(kAddend) || has(kBias) || has_scales() || activation != Activation::identity;
}

bool Problem::may_overflow_int32() const {
  return has_integer_sums() && depth() > std::numeric_limits<std::int32_t>::max() / kLargestInt8Term;
}

bool Problem::is_packed() const {
  return !split.empty() || out.order != Order::strided ||
         std::ranges::any_of(inputs, [](const auto& input) { return input && input->order != Order::strided; });
}

std::int64_t Problem::depth() const {
  if (op == Op::map) return 1;
  return op == Op::gemm ? a().size(-1) : product({b().shape.begin() + 1, b().shape.end()});
}

std::int64_t Problem::largest_span() const {
  std::int64_t largest = out.span();
  for (const auto& input : inputs) largest = std::max(largest, input ? input->span() : 0);
  return largest;
}

std::int64_t Problem::bytes() const {
  std::int64_t total = out.bytes();
  for (const auto& input : inputs) total += input ? input->bytes() : 0;
  return total;
}

std::int64_t Problem::padding_after(int axis) const {
  const std::int64_t reach = (out.size(2 + axis) - 1) * stride[axis] + (b().size(2 + axis) - 1) * dilation[axis] + 1;
  return std::max<std::int64_t>(reach - padding[axis] - a().size(2 + axis), 0);
}

std::vector<OutputPart> output_parts(const Problem& problem) {
  if (problem.split.empty()) return {{problem.out, 0}};
  const bool channels_last = problem.op == Op::conv && !is_dense(problem.out);
  const Axes axes = channels_last ? layout_axes(Layout::channels_last, kConvRank) : Axes{};
  std::vector<OutputPart> parts;
  std::int64_t first_channel = 0;
  for (const std::int64_t channels : problem.split) {
    Dims shape = problem.out.shape;
    shape[problem.channel_axis()] = channels;
    parts.push_back({dense(problem.out.dtype, shape, axes), first_channel});
    first_channel += channels;
  }
  return parts;
}

Problem with_merged_batches(Problem problem) {
  for (int axis = problem.out.rank() - 4; axis >= 0; --axis) merge_everywhere(problem, axis, false);
  if (problem.out.rank() > 2) merge_everywhere(problem, problem.out.rank() - 3, true);
  return problem;
}

Problem plain_twin(Problem problem) {
  for (auto& input : problem.inputs) {
    if (input) input->constant = false;
  }
  return problem;
}

std::string describe(const Problem& problem) {
  std::string text = fmt::format("{} {}", name_of(problem.op), name_of(problem.a().dtype));
  if (problem.b().dtype != problem.a().dtype) text += fmt::format("*{}", name_of(problem.b().dtype));
  if (problem.out.dtype != problem.a().dtype) text += fmt::format(">{}", name_of(problem.out.dtype));
  if (problem.op == Op::conv) {
    text += " " + describe_conv(problem);
  } else {
    text += fmt::format(" {}x{} {}{}", fmt::join(problem.out.shape, "x"), problem.depth(),
                        problem.a().runs_along(-1) ? 'N' : 'T', problem.b().runs_along(-1) ? 'N' : 'T');
  }
  for (int role = kAddend; role < kRoleCount; ++role) {
    if (problem.has(role)) text += fmt::format(" +{}", role_name(problem.op, role));
  }
  if (problem.activation != Activation::identity) text += fmt::format(" +{}", name_of(problem.activation));
  return text;
}

}  // namespace fkq
