#include <gmock/gmock.h>

#include "kernels/cpu/cpu_device.h"
#include "kernels/runtime/built_plan.h"
#include "kernels/tune/operand_set.h"
#include "kernels/tune/search.h"
#include "tests/support/jobs.h"

namespace fkq::test {
namespace {

class RaggedOnCpu : public testing::TestWithParam<std::string> {};

TEST_P(RaggedOnCpu, EveryRouteGivesTheRightAnswer) {
  const Problem problem = problem_of(GetParam());
  const auto families = expect_routes_right(*cpu::open_device(), problem, 1, [](const Route&) { return true; });
  EXPECT_THAT(families, testing::Contains("direct"));
  // `lower` never copies the weights, so it declines filters with gaps.
  const bool has_gaps = problem.op == Op::conv && problem.b().span() > product(problem.b().shape);
  const bool needs_direct = problem.is_empty() || has_gaps || problem.has(kOffsets) || problem.block;
  EXPECT_EQ(families.contains("openblas"), !needs_direct);
}

/// The others are there to give each block of a GPU several tiles, and would take minutes.
std::vector<std::string> small_ragged_jobs() {
  constexpr double kMostFlops = 2e8;
  std::vector<std::string> jobs = ragged_jobs();
  std::erase_if(jobs, [](const std::string& job) { return flops(problem_of(job)) > kMostFlops; });
  return jobs;
}

INSTANTIATE_TEST_SUITE_P(Jobs, RaggedOnCpu, testing::ValuesIn(small_ragged_jobs()));

TEST(Restatements, AreOfferedWhereTheyMustBe) {
  expect_offered(*cpu::open_device(),
                 {{"'op':'gemm','dtype':'fp16','a':[5,7],'b':[7,3],'activation':'gelu'", {"widen", "layout", "pad"}},
                  {"'op':'gemm','a':[5,7],'b':[7,3],'activation':'gelu'", {"unfuse"}},
                  {"'op':'gemm','a':[5,7],'b':[7,3],'split':[1,2]", {"unpack", "openblas"}},
                  {"'op':'conv','x':[2,3,5,5],'w':[4,3,2,2]", {"lower", "layout", "openblas"}}});
}

TEST(Restatements, EachCanBeForcedOnRaggedShapes) {
  const auto device = cpu::open_device();
  const auto stream = device->make_stream();
  for (const auto& restatement : device->registry().restatements()) {
    Problem problem =
        problem_of("'op':'conv_transpose','dtype':'fp16','x':[3,5,7,9],'w':[5,11,3,2],'bias':[11],'activation':'relu'");
    if (restatement.info.name == "ungate" || restatement.info.name == "align")
      problem = problem_of("'op':'gemm','dtype':'fp16','a':[9,7],'b':[3,7,10],'offsets':[3],'gate':true,'bias':[10]");
    problem.family = restatement.info.name;
    if (problem.family == "unpack") problem.split = {4, 7};
    const Tuning tuning = search(*device, *stream, {problem});
    EXPECT_TRUE(tuning.choice.plan.uses(problem.family)) << problem.family;
    EXPECT_EQ(tuning.evidence.size(), 1) << tuning.evidence.front().rejected;
  }
}

/// Without a family, `direct` takes such a problem as it is.
TEST(Restatements, ThoseForCompoundProductsGiveTheRightAnswerInEveryCombination) {
  int plans = 0;
  for (const std::string& job : ragged_jobs()) {
    Problem problem = problem_of(job);
    if (!problem.is_compound()) continue;
    for (const char* family : {"ungate", "unpack", "align"}) {
      problem.family = family;
      const auto families = expect_routes_right(*cpu::open_device(), problem, 1, [](const Route&) { return true; });
      plans += families.contains(family) ? 1 : 0;
    }
  }
  EXPECT_GE(plans, 12);
}

TEST(Restatements, CopiesOfCopiesBecomeOne) {
  const auto device = cpu::open_device();
  Draft draft(problem_of("'op':'conv','dtype':'fp16','x':[3,5,7,9],'w':[11,5,3,2],'bias':[11]"));
  device->registry().restatement("layout").apply(draft, "nhwc");
  device->registry().restatement("widen").apply(draft, "fp32");
  device->registry().restatement("pad").apply(draft, "channels,filters");
  EXPECT_EQ(draft.steps().size(), 4);
  EXPECT_EQ(draft.finish(), "crop+epilogue");
}

TEST(Restatements, AStridedLayerOfOneTapCopiesOnlyThePixelsThatItUses) {
  const auto device = cpu::open_device();
  const Restatement& layout = device->registry().restatement("layout");
  const auto offers_it = [&](const char* job) {
    return std::ranges::count(layout.variants(problem_of(job)), "nhwc used inputs") > 0;
  };
  EXPECT_FALSE(offers_it("'op':'conv','x':[2,8,9,10],'w':[4,8,1,1]"));
  EXPECT_FALSE(offers_it("'op':'conv','x':[2,8,9,10],'w':[4,8,1,1],'stride':2,'padding':1"));
  EXPECT_FALSE(offers_it("'op':'conv','x':[2,8,9,10],'w':[4,8,1,3],'stride':2"));

  const char* const job = "'op':'conv','x':[2,8,9,10],'w':[4,8,1,3],'stride':[2,1],'padding':[0,1]";
  ASSERT_TRUE(offers_it(job));
  Draft draft(problem_of(job));
  layout.apply(draft, "nhwc used inputs");
  EXPECT_EQ(draft.core().a().shape, (Dims{2, 8, 1, 5, 10}));
  Problem problem = problem_of(job);
  problem.family = "layout";
  const auto skips = [](const Route& route) { return describe(route.plan) == "layout(nhwc used inputs) > direct"; };
  EXPECT_THAT(expect_routes_right(*device, problem, 1, skips), testing::Contains("direct"));
}

TEST(Restatements, GradientsCostFewPassesOverMemory) {
  struct Case {
    const char* job;
    std::vector<Restating> restatements;
    /// The kernel's included.
    std::size_t steps;
  };
  const std::vector<Case> cases = {
      {"'op':'conv','x':[2,3,32,48],'w':[20,3,16,16],'stride':16", {{"lower", "patches"}}, 2},
      {"'op':'dgrad','dy':[2,40,7,7],'w':[40,24,1,1],'x_shape':[2,24,7,7]", {{"flip", "filter"}, {"lower", "view"}}, 1},
      {"'op':'wgrad','layout':'nhwc','x':[4,7,7,24],'dy':[4,7,7,40],'w_shape':[40,1,1,24]", {{"lower", "view"}}, 1},
      {"'op':'dgrad','dy':[2,8,7,7],'w':[8,8,3,3],'x_shape':[2,8,7,7],'padding':1",
       {{"flip", "filter"}, {"layout", "nhwc inputs"}},
       3},
      {"'op':'deconv','x':[2,16,5,5],'w':[16,8,2,2],'stride':2,'bias':[8]", {{"flip", "phases"}, {"lower", "view"}}, 2},
      {"'op':'deconv','x':[2,16,5,5],'w':[16,8,4,4],'stride':2,'padding':1,'bias':[8]", {{"flip", "phases"}}, 3},
      {"'op':'deconv','x':[2,16,9],'w':[16,32,10],'stride':5,'padding':3,'bias':[32]", {{"flip", "phases"}}, 3}};
  const auto device = cpu::open_device();
  for (const auto& [job, restatements, steps] : cases) {
    Draft draft(problem_of(job));
    for (const auto& [family, variant] : restatements) {
      const Restatement& restatement = device->registry().restatement(family);
      ASSERT_THAT(restatement.variants(draft.core()), testing::Contains(variant)) << job;
      restatement.apply(draft, variant);
    }
    EXPECT_EQ(draft.steps().size(), steps) << job;
  }
}

TEST(Restatements, DataPassesAreRightForEveryGeometryOfAnAxis) {
  const auto device = cpu::open_device();
  const auto is_flipped = [](const Route& route) {
    return route.plan.uses("flip") && route.plan.restatements.size() == 2 && route.plan.uses("lower");
  };
  for (int stride = 1; stride <= 4; ++stride) {
    for (const int taps : {1, 2, 3, 4, 8}) {
      for (const int padding : {0, 1, 2, 5}) {
        const std::string job = fmt::format(
            "'op':'conv_transpose','x':[1,2,33],'w':[2,2,{}],'stride':{},'padding':{},'output_padding':{},'dilation':{"
            "}",
            taps, stride, padding, (taps + padding) % 2 * (stride - 1), padding == 5 ? 2 : 1);
        EXPECT_THAT(expect_routes_right(*device, problem_of(job), 1, is_flipped), testing::Contains("flip")) << job;
      }
    }
  }
}

TEST(Restatements, SplitKeepsEachPieceBelowTwoToThe31) {
  const auto device = cpu::open_device();
  const Problem huge = problem_of("'op':'conv','dtype':'bf16','x':[65,128,513,513],'w':[128,128,3,3],'stride':2");
  const Restatement& split = device->registry().restatement("split");
  ASSERT_FALSE(split.variants(huge).empty());
  for (const std::string& variant : split.variants(huge)) {
    Draft draft(huge);
    split.apply(draft, variant);
    EXPECT_LT(draft.core().largest_span(), std::int64_t{1} << 31);
    EXPECT_EQ(draft.steps().back().inputs[kA].offset + draft.core().a().bytes(), huge.a().bytes());
  }
}

TEST(BuiltPlan, ReadsARearrangedConstantOnlyInPrepare) {
  const auto device = cpu::open_device();
  const auto stream = device->make_stream();
  const Problem problem = problem_of(
      "'op':'gemm','a':[3,5],'b':{'shape':[5,7],'dtype':'int8','constant':true},"
      "'dtype':'fp32'");
  const BuiltPlan plan(*device, *stream, problem,
                       {.restatements = {{"widen", "fp32"}}, .kernel = {.family = "openblas"}});
  const OperandSet operands(*stream, problem, 0);
  const Buffer prepared = stream->allocate(plan.prepared_bytes());
  Arguments arguments = operands.arguments();
  arguments.prepared = prepared.get();
  plan.prepare(*stream, arguments);
  const auto result = [&] {
    plan.launch(*stream, arguments);
    const auto* values = static_cast<const float*>(arguments.outputs[0]);
    return std::vector(values, values + 21);
  };
  const auto before = result();
  stream->set_bytes(operands.input(kB), 0, problem.b().bytes());
  EXPECT_EQ(result(), before);
  EXPECT_NE(before[0], 0);
}

TEST(BuiltPlan, RefusesAPlanThatDoesNotFitTheProblem) {
  const auto device = cpu::open_device();
  const Problem problem = problem_of("'op':'gemm','a':[4,4],'b':[4,4]");
  EXPECT_THAT(rejection_of(*device, *device->make_stream(), problem,
                           {.restatements = {{"split", "9"}}, .kernel = {.family = "direct"}}),
              testing::HasSubstr("split(9) does not apply"));
}

TEST(BuiltPlan, OffersEmptyAndSplitProblemsOnlyToWhatKnowsThem) {
  const auto device = cpu::open_device();
  const auto rejection = [&](const std::string& job, const std::string& plan) {
    return rejection_of(*device, *device->make_stream(), problem_of("'op':'gemm'," + job), parse_plan(plan));
  };
  for (const char* job : {"'a':[0,4],'b':[4,4]", "'a':[4,0],'b':[0,4]", "'a':[4,4],'b':[4,4],'split':[1,3]"}) {
    EXPECT_THAT(rejection(job, "openblas"), testing::HasSubstr("openblas cannot solve")) << job;
    EXPECT_EQ(rejection(job, "direct"), "") << job;
  }
  EXPECT_THAT(rejection("'a':[0,4],'b':[4,4]", "layout(along k) > direct"), testing::HasSubstr("does not apply"));
}

}  // namespace
}  // namespace fkq::test
