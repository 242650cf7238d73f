#include <gmock/gmock.h>

#include "cli/fkq/doctor/doctor.h"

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

TEST(Doctor, ExplainsASocketThatIsClosedToTheUser) {
  EXPECT_THAT(problems_of(SocketFacts{.error = EACCES, .group = "fkq"}), HasSubstr("usermod -aG fkq"));
  EXPECT_THAT(problems_of(SocketFacts{.error = EACCES, .group = "fkq", .joined_since_login = true}),
              HasSubstr("newgrp fkq"));
}

}  // namespace
}  // namespace fkq::test
