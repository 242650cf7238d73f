#include "kernels/runtime/overflow.h"

#include "kernels/base/error.h"

namespace fkq {
namespace {

std::vector<std::byte> downloaded(Stream& stream, const Operand& operand, const void* start) {
  std::vector<std::byte> bytes(operand.bytes());
  if (!bytes.empty()) stream.download(bytes.data(), start, operand.bytes());
  return bytes;
}

/// Plans saturate, so only these outputs can be wrong.
std::vector<Index> outputs_at_the_limits(Stream& stream, const Problem& problem, const Arguments& arguments) {
  std::vector<Index> found;
  auto start = arguments.outputs.begin();
  for (const OutputPart& part : output_parts(problem)) {
    const std::vector<std::byte> values = downloaded(stream, part.operand, *start++);
    const PartView outputs(problem, part, values.data());
    for (std::int64_t number = 0; number < outputs.walk.count; ++number) {
      const Index index = outputs.walk.index(number);
      const double value = outputs.view.at(index);
      if (value == kLeastInt32 || value == kMostInt32) found.push_back(outputs.in_whole(index));
    }
  }
  return found;
}

}  // namespace

void require_sums_fit(Stream& stream, const Problem& problem, const Arguments& arguments) {
  if (problem.out.dtype != DType::int32 || !problem.may_overflow_int32()) return;
  const std::vector<Index> suspects = outputs_at_the_limits(stream, problem, arguments);
  if (suspects.empty()) return;
  const std::vector<std::byte> a = downloaded(stream, problem.a(), arguments.inputs[kA]);
  const std::vector<std::byte> b = downloaded(stream, problem.b(), arguments.inputs[kB]);
  const Formula formula(problem, {a.data(), b.data()}, {});
  for (const Index& index : suspects) {
    const double sum = formula.sum(index);
    if (sum < kLeastInt32 || sum > kMostInt32) {
      fail(Code::invalid_job, "an output's {} terms add up to {:.0f}, which int32 cannot hold: set out_dtype to fp64",
           problem.depth(), sum);
    }
  }
}

}  // namespace fkq
