// Our kernels stay within their memory. `./dev sanitize-gpu` runs these tests under compute-sanitizer.
// Each plan is launched once and its values are not compared, since the check's launches would take a sanitizer hours.
#include "kernels/runtime/built_plan.h"
#include "kernels/tune/operand_set.h"
#include "tests/kernels/cuda/gpu_test.h"

namespace fkq::test {
namespace {

constexpr std::size_t kKernelsOfAFamily = 12;

class Bounds : public GpuTest, public testing::WithParamInterface<std::string> {
 protected:
  void expect_in_bounds(const Problem& problem, const OperandSet& operands, const Plan& plan) {
    SCOPED_TRACE(describe(plan));
    const BuiltPlan built(*device_, *stream_, problem, plan);
    const GuardedBuffer workspace(*stream_, built.workspace_bytes());
    const GuardedBuffer prepared(*stream_, built.prepared_bytes());
    Arguments arguments = operands.arguments();
    arguments.workspace = workspace.data();
    arguments.prepared = prepared.data();
    built.prepare(*stream_, arguments);
    built.launch(*stream_, arguments);
    EXPECT_TRUE(workspace.guards_intact(*stream_));
    EXPECT_TRUE(prepared.guards_intact(*stream_));
    for (const GuardedBuffer& output : operands.outputs()) EXPECT_TRUE(output.guards_intact(*stream_));
  }
};

TEST_P(Bounds, HoldOnARaggedShape) {
  const Problem problem = problem_of(GetParam());
  const OperandSet operands(*stream_, problem, 0);
  for (const Route& route : routes_for(*device_, problem)) {
    if (is_vendors(route)) continue;
    for (const Plan& plan : spread_of_plans(*stream_, route, kKernelsOfAFamily)) {
      expect_in_bounds(problem, operands, plan);
    }
  }
}

TEST_P(Bounds, HoldOnATinyGpu) {
  constexpr std::size_t kFewKernels = 3;
  shrink_device();
  const Problem problem = problem_of(GetParam());
  const OperandSet operands(*stream_, problem, 0);
  for (const Route& route : routes_for(*device_, problem)) {
    if (is_vendors(route) || !route.plan.restatements.empty()) continue;
    for (const Plan& plan : spread_of_plans(*stream_, route, kFewKernels)) expect_in_bounds(problem, operands, plan);
  }
}

/// Racecheck takes minutes for each large one on a whole GPU, so it does not repeat those on the tiny one.
std::vector<std::string> ragged_jobs_of_size(bool large) {
  constexpr std::int64_t kMostSmallBytes = 1 << 20;
  std::vector<std::string> jobs = ragged_jobs();
  std::erase_if(jobs, [&](const std::string& job) { return (problem_of(job).bytes() > kMostSmallBytes) != large; });
  return jobs;
}

INSTANTIATE_TEST_SUITE_P(Small, Bounds, testing::ValuesIn(ragged_jobs_of_size(false)));
INSTANTIATE_TEST_SUITE_P(Large, Bounds, testing::ValuesIn(ragged_jobs_of_size(true)));

TEST_F(Bounds, HoldWhateverTheOffsetsAre) {
  const Problem problem =
      problem_of("'op':'gemm','dtype':'bf16','a':[70,64],'b':[5,48,64],'trans_b':true,'offsets':[5]");
  const OperandSet operands(*stream_, problem, 0);
  const std::array<std::int32_t, 5> wild = {40, -7, 3, 2'000'000'000, 71};
  stream_->upload(operands.input(kOffsets), wild.data(), sizeof wild);
  for (const Route& route : routes_for(*device_, problem)) {
    for (const Settings& settings : route.family->propose(*stream_, route.kernel_problem, Tune::exhaustive)) {
      expect_in_bounds(problem, operands, route.with(settings));
    }
  }
}

TEST_F(Bounds, HoldForSpectra) {
  const Problem problem = problem_of("'op':'conv','x':[3,4,25,31],'w':[6,2,9,11],'groups':2,'padding':2");
  expect_in_bounds(problem, OperandSet(*stream_, problem, 0), {.kernel = {.family = "fft"}});
}

}  // namespace
}  // namespace fkq::test
