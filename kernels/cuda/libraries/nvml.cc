// NVML comes with the driver, and some toolkits lack its header, so the few calls that we make are declared here.
#include "kernels/cuda/libraries/nvml.h"

#include <array>

#include "kernels/cuda/common/shared_library.h"

namespace fkq::cuda {
namespace {

constexpr int kSmClock = 1;
constexpr std::uint64_t kPowerCap = 0x4;
/// Hardware slowdown, the two thermal slowdowns, and the power brake.
constexpr std::uint64_t kSlowdowns = 0x8 | 0x20 | 0x40 | 0x80;
/// Large GEMMs reach the power cap in ordinary use, so it counts only when it costs more than this.
constexpr double kLeastClockShare = 0.7;

template <class... Arguments>
bool call(const char* name, Arguments... arguments) {
  static const SharedLibrary kLibrary({"libnvidia-ml.so.1"});
  return kLibrary.find<int(Arguments...)>(name)(arguments...) == 0;
}

bool is_throttled(void* device) {
  std::uint64_t reasons = 0;
  if (!call("nvmlDeviceGetCurrentClocksThrottleReasons", device, &reasons)) return false;
  if ((reasons & kSlowdowns) != 0) return true;
  unsigned clock = 0;
  unsigned highest = 0;
  return (reasons & kPowerCap) != 0 && call("nvmlDeviceGetClockInfo", device, kSmClock, &clock) &&
         call("nvmlDeviceGetMaxClockInfo", device, kSmClock, &highest) && clock < kLeastClockShare * highest;
}

}  // namespace

Conditions read_conditions(const std::string& bus_id) try {
  static const bool kStarted = call("nvmlInit_v2");
  void* device = nullptr;
  if (!kStarted || !call("nvmlDeviceGetHandleByPciBusId_v2", bus_id.c_str(), &device)) return {};
  // Given no room for the list, this fails and sets the count.
  unsigned processes = 0;
  call("nvmlDeviceGetComputeRunningProcesses_v3", device, &processes, static_cast<void*>(nullptr));
  std::array<unsigned, 2> percent{};
  call("nvmlDeviceGetUtilizationRates", device, percent.data());
  return {is_throttled(device), static_cast<int>(processes), percent[0] / 100.0};
} catch (const Error&) {
  return {};
}

}  // namespace fkq::cuda
