#include <cstdlib>
#include <fstream>

#include <gmock/gmock.h>

#include "cli/fkq/doctor/doctor.h"
#include "tests/support/jobs.h"

namespace fkq::test {
namespace {

using testing::HasSubstr;

template <class Facts>
std::string problems_of(const Facts& facts) {
  std::string text;
  for (const Finding& finding : diagnose(facts))
    text += finding.remedy.empty() ? "" : finding.text + ": " + finding.remedy + '\n';
  return text;
}

GpuFacts failing(const char* library, const char* failure) {
  return {true, "580.65.06", library, 0, true, "", failure};
}

TEST(Doctor, AHostWithoutAGpuAndAWorkingOneAreWell) {
  EXPECT_EQ(problems_of(GpuFacts{.control_error = ENOENT}), "");
  EXPECT_EQ(problems_of(GpuFacts{true, "580.65.06", "580.65.06", 0, true, "H100"}), "");
}

TEST(Doctor, ExplainsAMissingDriverAndMismatchedLibraries) {
  EXPECT_THAT(problems_of(GpuFacts{.has_card = true, .control_error = ENOENT}), HasSubstr("Install NVIDIA's driver"));
  EXPECT_THAT(problems_of(failing("580.82.07", "mismatch")),
              HasSubstr("580.65.06, but libcuda is 580.82.07: The driver was upgraded"));
  EXPECT_THAT(problems_of(failing("580.65.06", "error while loading shared libraries: libcudnn.so.9")),
              HasSubstr("LD_LIBRARY_PATH"));
  EXPECT_THAT(problems_of(failing("580.65.06", "CUDA driver version is insufficient")),
              HasSubstr("older than the CUDA"));
}

TEST(Doctor, ExplainsAMismatchBetweenFkqTheDriverAndPyTorch) {
  const auto with = [](GpuFacts facts, const CudaFacts& cuda) {
    facts.cuda = cuda;
    return problems_of(facts);
  };
  const GpuFacts working{true, "580.65.06", "580.65.06", 0, true, "H100"};
  const GpuFacts broken = failing("580.65.06", "error while loading shared libraries: libcublasLt.so.13");
  EXPECT_EQ(with(working, {12090, 12040, 12080, "2.11.0"}), "");
  EXPECT_EQ(with(working, {13000, 13000, 12080, "2.11.0"}), "");
  EXPECT_THAT(with(broken, {13000, 12040}),
              HasSubstr("built for CUDA 13.0, and the driver runs up to CUDA 12.4: Upgrade"));
  EXPECT_THAT(with(working, {12080, 12040, 13000, "2.11.0"}), HasSubstr("CUDA 13.0, which the driver cannot run"));
  EXPECT_THAT(with(broken, {13000, 13000, 12080, "2.11.0"}),
              HasSubstr("do not serve this fkq: Build fkq with CUDA 12"));
  EXPECT_THAT(with(broken, {13000, 12080, 12080, "2.11.0"}), HasSubstr("Or else: Upgrade the driver. Install"));
  EXPECT_THAT(with(broken, {13000, 11080, 11080, "2.11.0"}), testing::Not(HasSubstr("uild fkq with")));
  EXPECT_THAT(with(failing("580.65.06", "T4 has compute capability 7.5"), {13000, 13000, 12080, "2.11.0"}),
              testing::EndsWith("hide this one with CUDA_VISIBLE_DEVICES.\n"));
}

TEST(Doctor, SaysWhyAPyTorchCannotBeSpedUp) {
  const auto about = [](const char* pytorch, int its_cuda) {
    return diagnose(GpuFacts{true, "580.65.06", "580.65.06", 0, true, "H100", "", {13000, 13000, its_cuda, pytorch}})
        .back()
        .text;
  };
  EXPECT_THAT(about("2.8.0+cu130", 13000), HasSubstr("needs 2.9 or later"));
  EXPECT_THAT(about("2.10.0+cpu", 0), HasSubstr("cannot speed it up"));
  EXPECT_THAT(about("", 0), HasSubstr("FKQ_PYTHON"));
}

TEST(Doctor, ReadsPyTorchsVersionsWithoutImportingIt) {
  const TemporaryFolder folder;
  std::filesystem::create_directory(folder / "torch");
  std::ofstream(folder / "torch/__init__.py") << "raise ImportError";
  std::ofstream(folder / "torch/version.py") << "__version__ = '2.11.0+cu128'\ncuda = '12.8'";
  setenv("PYTHONPATH", (folder / "").c_str(), 1);
  const CudaFacts facts = examine_cuda();
  unsetenv("PYTHONPATH");
  EXPECT_EQ(facts.pytorch, "2.11.0+cu128");
  EXPECT_EQ(facts.of_pytorch, 12080);
}

TEST(Doctor, ExplainsASocketThatIsClosedToTheUser) {
  EXPECT_THAT(problems_of(SocketFacts{.error = EACCES, .group = "fkq"}), HasSubstr("usermod -aG fkq"));
  EXPECT_THAT(problems_of(SocketFacts{.error = EACCES, .group = "fkq", .joined_since_login = true}),
              HasSubstr("newgrp fkq"));
}

}  // namespace
}  // namespace fkq::test
