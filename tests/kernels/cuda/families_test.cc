// Every family on ragged shapes.
#include "kernels/base/text.h"
#include "kernels/tune/search.h"
#include "tests/kernels/cuda/gpu_test.h"

namespace fkq::test {
namespace {

constexpr std::size_t kAllKernels = 1000;

class Ragged : public GpuTest, public testing::WithParamInterface<std::string> {};

TEST_P(Ragged, OwnKernelsAreRight) {
  const auto families = expect_routes_right(*device_, problem_of(GetParam()), kAllKernels, std::not_fn(is_vendors));
  EXPECT_THAT(families, testing::Contains("direct"));
}

TEST_P(Ragged, OwnKernelsAreRightOnATinyGpu) {
  constexpr std::size_t kKernelsOfAFamily = 12;
  shrink_device();
  const auto families =
      expect_routes_right(*device_, problem_of(GetParam()), kKernelsOfAFamily, std::not_fn(is_vendors));
  EXPECT_THAT(families, testing::Contains("direct"));
}

TEST_P(Ragged, LibrariesAreDescribedRightly) {
  const Problem problem = problem_of(GetParam());
  const bool is_offered = !expect_routes_right(*device_, problem, 2, is_vendors).empty();
  // Whether cuBLASLt takes scales by block depends on its version and on the GPU.
  if (problem.block) return;
  EXPECT_EQ(is_offered, !problem.is_empty() && !problem.has(kOffsets));
}

INSTANTIATE_TEST_SUITE_P(Jobs, Ragged, testing::ValuesIn(ragged_jobs()));

TEST_F(GpuTest, TheRuleAvoidsPlansThatAreKnownToBeSlow) {
  const std::vector<std::pair<std::string, std::string>> slow_plans = {
      {"'op':'conv','dtype':'fp16','x':[64,3,224,224],'w':[1408,3,16,16],'stride':16", "lower(unfold)"},
      {"'op':'conv','dtype':'bf16','x':[16,1872,14,14],'w':[192,1872,1,1]", "lower(view) > cublaslt"},
      {"'op':'conv','dtype':'bf16','layout':'nhwc','x':[32,58,58,128],'w':[128,3,3,4],'groups':32", "mma"},
      {"'op':'gemm','dtype':'fp32','a':[8,4096],'b':[4096,4096],'trans_b':true", "cublaslt"},
      {"'op':'gemm','dtype':'bf16','a':[100000,3],'b':[100000,100],'trans_a':true", "cublaslt"}};
  for (const auto& [job, slow_plan] : slow_plans) {
    const std::string pick = describe(routes_for(*device_, problem_of(job)).front().plan);
    EXPECT_THAT(pick, testing::Not(testing::StartsWith(slow_plan))) << job;
  }
}

TEST_F(GpuTest, FamiliesAreOfferedWhereTheyMustBe) {
  expect_offered(
      *device_,
      {{"'op':'gemm','dtype':'fp16','a':[37,200],'b':[136,200],'trans_b':true,'bias':[136]", {"cublaslt"}},
       {"'op':'gemm','dtype':'int8','a':[19,1100],'b':[1100,23]", {"cublaslt", "pad", "layout"}},
       {"'op':'conv','dtype':'fp16','x':[3,19,9,10],'w':[37,19,3,2]", {"cudnn", "cublaslt", "lower", "layout", "pad"}},
       {"'op':'conv','dtype':'fp16','x':[2,5,11,9],'w':[5,1,5,5],'groups':5", {"depthwise", "cudnn"}},
       {"'op':'conv','dtype':'fp16','layout':'nhwc','x':[2,15,9,24],'w':[24,3,3,1],'groups':24", {"depthwise"}},
       {"'op':'conv','dtype':'fp16','x':[2,5,11,10],'w':[5,1,7,7],'groups':5,'padding':3", {"banded"}},
       {"'op':'conv','dtype':'bf16','layout':'nhwc','x':[2,15,9,24],'w':[24,7,7,1],'groups':24", {"banded"}},
       {"'op':'conv','dtype':'fp16','layout':'nhwc','x':[2,23,21,3],'w':[20,7,7,3],'stride':2", {"shallow"}},
       {"'op':'conv','dtype':'fp32','allow_tf32':true,'x':[2,21,13,14],'w':[70,21,3,3]", {"shallow"}},
       {"'op':'conv','dtype':'fp32','x':[3,5,21,19],'w':[3,5,3,3],'bias':[3]", {"thin", "cudnn", "unfuse"}},
       {"'op':'conv','dtype':'fp32','x':[2,5,11,9],'w':[5,1,5,5],'groups':5,'scale':[5]", {"depthwise", "thin"}},
       {"'op':'dgrad','dtype':'fp16','dy':[2,16,4,4],'w':[16,8,3,3],'x_shape':[2,8,8,8],'stride':2,'padding':1",
        {"cudnn", "flip"}},
       {"'op':'wgrad','dtype':'bf16','layout':'nhwc','x':[2,8,8,8],'dy':[2,6,6,16],'w_shape':[16,3,3,8]",
        {"cudnn", "cublaslt"}},
       {"'op':'wgrad','dtype':'fp16','x':[3,5,9,9],'dy':[3,5,7,7],'w_shape':[5,1,3,3],'groups':5,'deterministic':true",
        {"wgrad"}},
       {"'op':'wgrad','dtype':'bf16','layout':'nhwc','x':[2,9,9,8],'dy':[2,7,7,8],'w_shape':[8,3,3,1],'groups':8",
        {"sliding", "diagonal"}},
       {"'op':'wgrad','dtype':'fp16','x':[2,8,20,20],'dy':[2,8,8,8],'w_shape':[8,1,13,13],'groups':8", {"diagonal"}},
       {"'op':'wgrad','dtype':'bf16','x':[3,24,8,8],'dy':[3,40,8,8],'w_shape':[40,24,1,1]", {"cublaslt_by_image"}},
       {"'op':'wgrad','dtype':'bf16','x':[3,3,18,18],'dy':[3,40,16,16],'w_shape':[40,3,3,3]", {"stem"}},
       {"'op':'deconv','x':[2,8,9],'w':[8,4,4],'stride':2,'bias':[4]", {"cudnn", "flip", "unfuse"}},
       {"'op':'conv','dtype':'fp32','x':[2,5,6,13,11],'w':[5,1,3,3,3],'groups':5", {"depthwise"}},
       {"'op':'deconv','x':[2,5,7,9],'w':[5,1,4,4],'groups':5,'stride':2,'padding':1", {"depthwise"}},
       {"'op':'gemm','dtype':'fp32','a':[5,1,3,3],'b':[5,701,3,1]", {"tiny"}},
       {"'op':'gemm','dtype':'fp32','a':[5,1100],'b':[70,1100],'trans_b':true,'bias':[70]", {"skinny"}},
       {"'op':'gemm','dtype':'fp32','a':[75,332],'b':[332,44],'c':[75,44],'scale_b':[44]", {"skinny"}},
       {"'op':'conv','dtype':'fp32','x':[3,4,25,31],'w':[6,2,9,11],'groups':2", {"fft"}},
       {"'op':'gemm','dtype':'bf16','a':[5,1096],'b':[72,1096],'trans_b':true,'c':[5,72]", {"mma"}},
       {"'op':'conv','dtype':'bf16','layout':'nhwc','x':[3,21,23,16],'w':[12,19,20,16]", {"mma"}},
       {"'op':'conv','dtype':'fp16','x':[3,19,9,10],'w':[37,19,3,2],'scale':[37]", {"mma"}},
       {"'op':'gemm','dtype':'bf16','a':[5,1096],'b':[1096,72],'scale_b':[72]", {"mma"}},
       {"'op':'gemm','dtype':'bf16','a':[5,72],'b':[48,72],'trans_b':true,'gate':true",
        {"experts", "ungate", "cublaslt"}},
       {"'op':'gemm','dtype':'fp16','a':[50,70],'b':[3,70,48],'offsets':[3]", {"experts", "align"}},
       {"'op':'gemm','dtype':'e4m3','a':[3,256],'b':[48,256],'trans_b':true,'block':[128,128],'scale_b':[1,2]",
        {"experts"}}});
  // Only Hopper has these kernels.
  if (device_->traits().compute_capability != 90 || !contains(FKQ_CUDA_ARCHITECTURES, "90a")) return;
  expect_offered(
      *device_,
      {{"'op':'conv','dtype':'fp16','x':[3,19,9,10],'w':[37,19,3,2],'bias':[37]", {"mma", "halo"}},
       {"'op':'conv','dtype':'fp16','x':[3,64,9,10],'w':[37,64,3,2],'residual':[3,37,7,9]", {"tma"}},
       {"'op':'conv','dtype':'bf16','x':[2,3,5,17,19],'w':[21,3,3,7,7],'stride':[1,2,2]", {"halo"}},
       {"'op':'conv','dtype':'fp32','allow_tf32':true,'x':[2,21,13,14],'w':[70,21,3,3]", {"halo"}},
       {"'op':'conv','dtype':'fp16','layout':'nhwc','x':[2,13,11,24],'w':[40,3,3,24]", {"mma", "halo", "tma"}},
       {"'op':'gemm','dtype':'fp16','a':[70,64],'b':[139,64],'trans_b':true", {"tma"}},
       {"'op':'gemm','dtype':'bf16','a':[70,136],'b':[136,72],'bias':[72]", {"tma"}},
       {"'op':'gemm','dtype':'e4m3','a':[12,640],'b':[256,640],'trans_b':true,'block':[128,128],'scale_a':[12,5],"
        "'scale_b':[2,5]",
        {"cublaslt", "align", "tma"}},
       {"'op':'deconv','dtype':'fp16','x':[2,24,4,6],'w':[24,10,2,2],'stride':2,'bias':[10]", {"tma"}},
       {"'op':'gemm','dtype':'bf16','a':[50,72],'b':[3,72,48],'offsets':[3],'bias':[3,48]", {"tma"}}});
}

TEST_F(GpuTest, EveryFamilyCanBeForcedOnSomeRaggedShape) {
  for (const FamilyInfo& family : device_->registry().families()) {
    if (family.name == kMapFamily) continue;
    const auto job = std::ranges::find_if(ragged_jobs(), [&](const std::string& text) {
      Problem problem = problem_of(text);
      problem.family = family.name;
      return !routes_for(*device_, problem).empty();
    });
    ASSERT_NE(job, ragged_jobs().end()) << family.name;
    Problem problem = problem_of(*job);
    problem.family = family.name;
    EXPECT_EQ(
        error_of([&] { EXPECT_TRUE(search(*device_, *stream_, {problem, Tune::now}).choice.plan.uses(family.name)); }),
        "");
  }
}

TEST_F(GpuTest, SpectraAreMultipliedRightly) {
  const Problem problem = problem_of("'op':'conv','x':[3,4,25,31],'w':[6,2,9,11],'groups':2,'padding':2");
  EXPECT_EQ(rejection_of(*device_, *stream_, problem, {.kernel = {.family = "fft"}}), "");
}

TEST_F(GpuTest, TensorsPastTwoToThe31ElementsPassTheCheck) {
  if (device_->memory_bytes() < std::int64_t{30} << 30) GTEST_SKIP() << "needs a GPU with 30 GiB";
  for (const char* job : {"'op':'gemm','dtype':'bf16','a':[70001,24],'b':[24,31001],'bias':[31001],'activation':'silu'",
                          "'op':'gemm','dtype':'int8','a':[70000,32768],'b':[32,32768],'trans_b':true",
                          "'op':'conv','dtype':'fp16','x':[67,32,1001,1001],'w':[8,32,3,3],'stride':2,'bias':[8]",
                          "'op':'conv','dtype':'fp16','x':[1,8,16500,16500],'w':[8,8,3,3],'stride':4"}) {
    const Problem problem = problem_of(job);
    ASSERT_GT(problem.largest_span(), std::int64_t{1} << 31);
    EXPECT_EQ(error_of([&] { search(*device_, *stream_, {problem}); }), "") << job;
  }
}

TEST_F(GpuTest, AnExhaustiveSearchTriesMoreThanAQuickOne) {
  for (const char* job :
       {"'op':'gemm','dtype':'bf16','a':[200,512],'b':[768,512],'trans_b':true,'family':'cublaslt'",
        "'op':'conv','dtype':'fp16','layout':'nhwc','x':[8,14,14,64],'w':[64,3,3,64],'family':'cudnn'"}) {
    const auto tried = [&](Tune effort) {
      return search(*device_, *stream_, {problem_of(job), effort}).evidence.size();
    };
    EXPECT_GT(tried(Tune::exhaustive), std::max<std::size_t>(tried(Tune::now), 8)) << job;
  }
}

}  // namespace
}  // namespace fkq::test
