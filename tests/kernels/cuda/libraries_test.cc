// What the vendors' libraries really do: their known faults, their interleaved orders, and sparse compression.
#include <cublasLt.h>

#include <numeric>

#include "kernels/cuda/common/cuda_stream.h"
#include "kernels/runtime/built_plan.h"
#include "kernels/tune/operand_set.h"
#include "kernels/tune/search.h"
#include "tests/kernels/cuda/gpu_test.h"

namespace fkq::test {
namespace {

using testing::HasSubstr;

class Libraries : public GpuTest {
 protected:
  std::vector<Plan> plans_of(const char* family, const Problem& problem) {
    std::vector<Plan> plans;
    for (const Settings& settings : device_->registry().kernel(family).propose(*stream_, problem, Tune::now)) {
      plans.push_back({.kernel = {family, settings}});
    }
    return plans;
  }

  /// The first output, with factors that are all one.
  double sum_of_ones(const Problem& problem, const Plan& plan) {
    const OperandSet operands(*stream_, problem, 0);
    for (const Role role : {kA, kB}) {
      const std::vector<std::uint16_t> ones(problem.inputs[role]->span(), Fp16::encode(1));
      stream_->upload(operands.input(role), ones.data(), problem.inputs[role]->bytes());
    }
    const BuiltPlan built(*device_, *stream_, problem, plan);
    const Buffer workspace = stream_->allocate(built.workspace_bytes());
    Arguments arguments = operands.arguments();
    arguments.workspace = workspace.get();
    built.launch(*stream_, arguments);
    return load(problem.out.dtype, download<float>(arguments.outputs[0], 1).data(), 0);
  }
};

TEST_F(Libraries, ABorrowedRouteGetsTheLibrarysOwnSettingsForItsSize) {
  const Problem problem = problem_of("'op':'gemm','dtype':'bf16','a':[8,768],'b':[768,768],'trans_b':true");
  const Tuning tuning = search(*device_, *stream_, {.problem = problem, .fallbacks = {parse_plan("cublaslt")}});
  EXPECT_EQ(describe(tuning.choice.plan), describe(plans_of("cublaslt", problem).front()));
}

TEST_F(Libraries, TheCheckRejectsTheAlgorithmThatGives11520) {
  int faulty = 0;
  for (const std::string factors : {"'a':[64,11528],'b':[11528,64]", "'a':[1,11528],'b':[11528,8]"}) {
    for (const char* out_dtype : {"'fp32'", "'fp16'"}) {
      const Problem problem = problem_of("'op':'gemm','dtype':'fp16'," + factors + ",'out_dtype':" + out_dtype);
      for (const Plan& plan : plans_of("cublaslt", problem)) {
        if (sum_of_ones(problem, plan) != 11520) continue;
        const std::string rejection = rejection_of(*device_, *stream_, problem, plan);
        EXPECT_THAT(rejection, HasSubstr("wrong on small integers")) << describe(plan);
        std::cout << describe(problem) << ": " << describe(plan) << " gives 11520: " << rejection << '\n';
        ++faulty;
      }
      EXPECT_EQ(sum_of_ones(problem, search(*device_, *stream_, {problem}).choice.plan), 11528);
    }
  }
  if (faulty == 0) GTEST_SKIP() << "this cuBLASLt does not have the fault on this GPU";
}

TEST_F(Libraries, TheCheckRejectsTheCudnnEnginesWithNarrowSums) {
  int imprecise = 0;
  for (const std::string tensors : {"'x':[1,1024,14,14],'w':[256,1024,1,1]", "'x':[1,2048,7,7],'w':[512,2048,1,1]"}) {
    const Problem problem = problem_of("'op':'conv','dtype':'fp16','family':'cudnn'," + tensors);
    for (const Plan& plan : plans_of("cudnn", problem)) {
      const std::string rejection = rejection_of(*device_, *stream_, problem, plan);
      if (rejection.find("wrong on random data") == std::string::npos) continue;
      std::cout << describe(problem) << ": " << describe(plan) << ": " << rejection << '\n';
      ++imprecise;
    }
    EXPECT_LT(search(*device_, *stream_, {problem}).evidence.back().error.value_or(1), 2e-3);
  }
  if (imprecise == 0) GTEST_SKIP() << "this cuDNN does not have the fault on this GPU";
}

TEST_F(Libraries, InterleavedOrdersAreThoseOfMatrixTransform) {
  constexpr std::int64_t kRows = 45;
  constexpr std::int64_t kColumns = 70;
  using Layout = cuda::Handle<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;
  const auto layout_of = [](cublasLtOrder_t order, std::int64_t pitch) {
    Layout layout;
    cublasLtMatrixLayoutCreate(cuda::Receiver(layout), CUDA_R_8I, kRows, kColumns, pitch);
    cublasLtMatrixLayoutSetAttribute(layout.get(), CUBLASLT_MATRIX_LAYOUT_ORDER, &order, sizeof order);
    return layout;
  };
  const Problem problem = problem_of("'op':'gemm','dtype':'int8','a':[45,70],'b':[70,1]");
  const OperandSet operands(*stream_, problem, 0);
  const auto plain = download<std::int8_t>(operands.input(kA), kRows * kColumns);
  cuda::CudaStream& stream = cuda::CudaStream::from(*stream_);
  cuda::Handle<cublasLtMatrixTransformDesc_t, cublasLtMatrixTransformDescDestroy> transform;
  cublasLtMatrixTransformDescCreate(cuda::Receiver(transform), CUDA_R_32F);

  for (const auto& [ours, theirs] : {std::pair{Order::col32, CUBLASLT_ORDER_COL32},
                                     {Order::col4_4r2_8c, CUBLASLT_ORDER_COL4_4R2_8C},
                                     {Order::col32_2r_4r4, CUBLASLT_ORDER_COL32_2R_4R4}}) {
    const Operand operand = interleaved(DType::int8, {kRows, kColumns}, ours);
    const Buffer packed = stream.allocate(operand.bytes());
    const std::array<float, 2> one_and_zero = {1, 0};
    const cublasStatus_t status = cublasLtMatrixTransform(
        stream.cublaslt(), transform.get(), one_and_zero.data(), operands.input(kA),
        layout_of(CUBLASLT_ORDER_ROW, kColumns).get(), &one_and_zero[1], nullptr, nullptr, packed.get(),
        layout_of(theirs, 32 * stored_matrix(ours, kRows, kColumns)[0]).get(), stream.get());
    if (status == CUBLAS_STATUS_NOT_SUPPORTED) GTEST_SKIP() << "cublasLtMatrixTransform lacks these orders on this GPU";
    ASSERT_EQ(status, CUBLAS_STATUS_SUCCESS);
    const auto bytes = download<std::int8_t>(packed.get(), operand.bytes());
    const View view(operand, bytes.data());
    for (std::int64_t cell = 0; cell < kRows * kColumns; ++cell)
      ASSERT_EQ(view.at({cell / kColumns, cell % kColumns}), plain[cell]) << theirs;
  }
}

TEST_F(Libraries, AConstantSparseFactorIsCompressedOnce) {
  if (!error_of([&] { static_cast<void>(device_->registry().kernel("cusparselt")); }).empty())
    GTEST_SKIP() << "built without cuSPARSELt";
  for (const std::string dtype : {"'fp16'", "'bf16'", "'int8'"}) {
    const Problem problem = problem_of(
        "'op':'gemm','a':[64,256],'b':{'shape':[128,256],'constant':true},'trans_b':true,'sparse':'b','dtype':" +
        dtype);
    const Plan plan{.kernel = {.family = "cusparselt"}};
    ASSERT_EQ(rejection_of(*device_, *stream_, problem, plan), "") << dtype;
    const BuiltPlan built(*device_, *stream_, problem, plan);
    const OperandSet operands(*stream_, problem, 0);
    const Buffer workspace = stream_->allocate(built.workspace_bytes());
    const Buffer prepared = stream_->allocate(built.prepared_bytes());
    Arguments arguments = operands.arguments();
    arguments.workspace = workspace.get();
    arguments.prepared = prepared.get();
    built.prepare(*stream_, arguments);
    const auto result = [&] {
      return built.launch(*stream_, arguments), download<char>(arguments.outputs[0], problem.out.bytes());
    };
    const auto before = result();
    stream_->set_bytes(operands.input(kB), 0, problem.b().bytes());
    EXPECT_TRUE(result() == before);

    const auto evidence = search(*device_, *stream_, {problem, Tune::now}).evidence;
    for (const char* family : {"cusparselt", "cublaslt"}) {
      EXPECT_TRUE(std::ranges::any_of(evidence, [&](const Candidate& one) {
        return one.plan.starts_with(family) && one.time_us;
      })) << family;
    }
  }
}

TEST(CudaErrors, ThoseThatRuinTheProcessAreFaults) {
  const auto code_of = [](int status) {
    try {
      cuda::check(static_cast<cudaError_t>(status), "testing");
    } catch (const Error& error) {
      return std::optional(error.code());
    }
    return std::optional<Code>();
  };
  for (const int status : {226, 700, 721, 810, 911}) EXPECT_EQ(code_of(status), Code::device_fault) << status;
  EXPECT_EQ(code_of(cudaErrorMemoryAllocation), Code::out_of_memory);
  EXPECT_EQ(code_of(cudaErrorInvalidValue), Code::unsupported);
  EXPECT_EQ(code_of(cudaSuccess), std::nullopt);
}

}  // namespace
}  // namespace fkq::test
