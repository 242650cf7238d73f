#include "daemon/system/gpu_grant.h"

#include <gtest/gtest.h>

namespace fkq {
namespace {

/// Which of a daemon's two GPUs a caller may use, on a host with `cards`.
std::string granted(const std::string& own, const std::string& caller,
                    const std::string& cards = " /dev/nvidia0:0 /dev/nvidia1:1") {
  std::string indices;
  for (const DeviceName& device : {DeviceName{"cuda", 0, "GPU-aa11"}, DeviceName{"cuda", 1, "GPU-bb22"}}) {
    if (is_granted(device, own + cards, caller + cards)) indices += std::to_string(device.index);
  }
  return indices;
}

constexpr const char* kAll = "no CUDA_VISIBLE_DEVICES";

TEST(GpuGrant, ACallerGetsTheGpusThatItsListNames) {
  EXPECT_EQ(granted(kAll, "CUDA_VISIBLE_DEVICES=0"), "0");
  EXPECT_EQ(granted(kAll, "CUDA_VISIBLE_DEVICES=1,0"), "01");
  EXPECT_EQ(granted(kAll, "CUDA_VISIBLE_DEVICES=GPU-bb"), "1");
  EXPECT_EQ(granted(kAll, "CUDA_VISIBLE_DEVICES=1,-1,0"), "1");
  EXPECT_EQ(granted(kAll, "CUDA_VISIBLE_DEVICES="), "");
  EXPECT_EQ(granted("CUDA_VISIBLE_DEVICES=1,0", "CUDA_VISIBLE_DEVICES=0"), "1");
  EXPECT_EQ(granted("CUDA_VISIBLE_DEVICES=1,0", kAll), "01");
}

TEST(GpuGrant, NumbersMatchOnlyWhereTheyMeanTheSame) {
  EXPECT_EQ(granted(kAll, "CUDA_VISIBLE_DEVICES=0 SLURM_JOB_GPUS=1"), "");
  EXPECT_EQ(granted(kAll, "CUDA_VISIBLE_DEVICES=0 CUDA_DEVICE_ORDER=PCI_BUS_ID"), "");
  EXPECT_EQ(granted(kAll, "CUDA_VISIBLE_DEVICES=0 CUDA_DEVICE_ORDER=PCI_BUS_ID", " /dev/nvidia0:0"), "0");
  EXPECT_EQ(granted(kAll, "CUDA_VISIBLE_DEVICES=GPU-aa CUDA_DEVICE_ORDER=PCI_BUS_ID"), "0");
}

}  // namespace
}  // namespace fkq
