#include "kernels/cuda/cuda_device.h"

#include <algorithm>
#include <cstdlib>

#include "kernels/base/error.h"
#include "kernels/cuda/common/families.h"
#include "kernels/cuda/libraries/nvml.h"
#include "kernels/restate/restatements.h"

namespace fkq::cuda {
namespace {

constexpr int kLeastCapability = 80;

int attribute(cudaDeviceAttr which, int index) {
  int value = 0;
  check(cudaDeviceGetAttribute(&value, which, index), "asking about the device");
  return value;
}

/// The datasheet's figures, less what no kernel reaches on real data.
Rates rates_of(const cudaDeviceProp& properties, int index) {
  const double cycles_per_us = attribute(cudaDevAttrClockRate, index) / 1e3 * properties.multiProcessorCount;
  const double bus_bytes = 2.0 * attribute(cudaDevAttrMemoryClockRate, index) / 1e3 * properties.memoryBusWidth / 8;
  const bool is_a100 = properties.major == 8 && properties.minor == 0;
  const bool is_datacentre = is_a100 || properties.major == 9 || properties.major == 10;
  const double matrix_flops = is_datacentre ? 2048 << (properties.major - 8) : 1024;
  return {.bytes = 0.9 * bus_bytes,
          .fp64_flops = cycles_per_us * (is_datacentre ? (is_a100 ? 128 : 256) : 4),
          .fp32_flops = cycles_per_us * (is_a100 ? 128 : 256),
          .half_flops = 0.75 * cycles_per_us * matrix_flops,
          .launch_us = 2,
          .cache_bytes = properties.l2CacheSize};
}

std::string library_versions() {
  int runtime = 0;
  check(cudaRuntimeGetVersion(&runtime), "asking for CUDA's version");
  return fmt::format("cuda {}.{}, cublaslt {}, cudnn {}", runtime / 1000, runtime % 1000 / 10, cublaslt_version(),
                     cudnn_version());
}

/// FKQ_PORTABLE_PATH=1 holds our kernels to what the least of the GPUs has, so that any one can test and time that.
bool is_held_to_portable_path() {
  const char* const setting = std::getenv("FKQ_PORTABLE_PATH");
  return setting != nullptr && std::string_view(setting) == "1";
}

int compute_capability_of(const cudaDeviceProp& properties) { return 10 * properties.major + properties.minor; }

Hardware hardware_of(const cudaDeviceProp& properties, int index) {
  // Compute capabilities 8.6, 8.9 and 12.0 have this much.
  constexpr int kLeastSharedBytes = 99 << 10;
  constexpr int kHopper = 90;
  Hardware hardware{.index = index,
                    .multiprocessors = properties.multiProcessorCount,
                    .shared_bytes = static_cast<int>(properties.sharedMemPerBlockOptin),
                    .cache_bytes = properties.l2CacheSize};
  if (is_held_to_portable_path()) {
    hardware.shared_bytes = std::min(hardware.shared_bytes, kLeastSharedBytes);
    return hardware;
  }
  const int architecture = compiled_architecture();
  hardware.overlaps_launches = architecture >= kHopper && std::getenv("FKQ_NO_OVERLAP") == nullptr;
#ifdef FKQ_HAS_SM90A
  // A later card may run 9.0's PTX.
  hardware.is_hopper = architecture == kHopper && compute_capability_of(properties) == kHopper;
#endif
  return hardware;
}

class CudaDevice final : public Device {
 public:
  CudaDevice(int index, Alterations alterations) {
    cudaDeviceProp properties{};
    check(cudaGetDeviceProperties(&properties, index), "asking about the device");
    properties.multiProcessorCount = std::min(properties.multiProcessorCount, alterations.most_multiprocessors);
    if (compute_capability_of(properties) < kLeastCapability) {
      fail(Code::unsupported, "{} has compute capability {}.{}, but fkq needs 8.0 or later", properties.name,
           properties.major, properties.minor);
    }
    check(cudaSetDevice(index), "opening the device");
    hardware_ = hardware_of(properties, index);
    environment_ = {properties.name, properties.multiProcessorCount, library_versions()};
    // Its choices and times are not the card's own.
    if (is_held_to_portable_path()) environment_.model += " (portable)";
    rates_ = rates_of(properties, index);
    memory_bytes_ = static_cast<std::int64_t>(properties.totalGlobalMem);
    bus_id_ =
        fmt::format("{:08x}:{:02x}:{:02x}.0", properties.pciDomainID, properties.pciBusID, properties.pciDeviceID);
    compute_capability_ = is_held_to_portable_path() ? kLeastCapability : compute_capability_of(properties);
    make_pool();

    add_restatements(registry_);
    registry_.add(make_cublaslt(hardware_));
    registry_.add(make_cudnn());
#ifdef FKQ_CUSPARSELT_ROOT
    registry_.add(make_cusparselt());
#endif
    registry_.add(make_fft());
    registry_.add(make_mma(hardware_));
#ifdef FKQ_HAS_SM90A
    if (hardware_.is_hopper) {
      registry_.add(make_halo(hardware_));
      registry_.add(make_tma(hardware_));
    }
#endif
    registry_.add(make_experts(hardware_, rates_));
    registry_.add(make_depthwise());
    registry_.add(make_banded(hardware_));
    registry_.add(make_shallow(hardware_));
    registry_.add(make_thin());
    registry_.add(make_wgrad(hardware_));
    registry_.add(make_sliding(hardware_));
    registry_.add(make_diagonal(hardware_));
    registry_.add(make_stem(hardware_));
    registry_.add(make_cublaslt_by_image(hardware_));
    registry_.add(make_tiny());
    registry_.add(make_skinny(hardware_));
    registry_.add(make_direct());
    registry_.add(make_map());
    if (alterations.extra_family) registry_.add(std::move(alterations.extra_family));
  }

  [[nodiscard]] const Environment& environment() const override { return environment_; }
  [[nodiscard]] const Rates& rates() const override { return rates_; }
  [[nodiscard]] const Registry& registry() const override { return registry_; }
  [[nodiscard]] std::int64_t memory_bytes() const override { return memory_bytes_; }
  [[nodiscard]] Conditions conditions() const override { return read_conditions(bus_id_); }
  [[nodiscard]] Traits traits() const override { return {compute_capability_, hardware_.shared_bytes}; }
  void while_current(const std::function<void()>& action) const override { with_device(hardware_.index, action); }
  std::unique_ptr<Stream> open_stream() override { return std::make_unique<CudaStream>(hardware_); }

  void warm_up() override {
    CudaStream stream(hardware_);
    stream.cudnn();
    stream.cublaslt();
  }

 private:
  /// It keeps enough freed memory that ordinary jobs never wait for the driver, and little beside what other programs
  /// may need.
  void make_pool() {
    const cudaMemPoolProps properties{.allocType = cudaMemAllocationTypePinned,
                                      .location = {.type = cudaMemLocationTypeDevice, .id = hardware_.index}};
    check(cudaMemPoolCreate(Receiver(pool_), &properties), "making a memory pool");
    hardware_.pool = pool_.get();
    auto bytes = static_cast<std::uint64_t>(memory_bytes_ / 16);
    check(cudaMemPoolSetAttribute(pool_.get(), cudaMemPoolAttrReleaseThreshold, &bytes), "setting up the memory pool");
  }

  Handle<cudaMemPool_t, cudaMemPoolDestroy> pool_;
  int compute_capability_ = 0;

  Hardware hardware_;
  Environment environment_;
  Rates rates_;
  std::int64_t memory_bytes_ = 0;
  std::string bus_id_;
  Registry registry_;
};

}  // namespace

int device_count() {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  int driver = 0;
  if (status != cudaSuccess && cudaDriverGetVersion(&driver) == cudaSuccess && driver == 0) {
    fail(Code::not_found, "this host has no NVIDIA driver");
  }
  if (status == cudaErrorNoDevice || status == cudaErrorStubLibrary) fail(Code::not_found, "this host shows no GPU");
  check(status, "starting CUDA");
  return count;
}

std::vector<std::string> device_uuids() {
  std::vector<std::string> uuids(device_count(), "GPU");
  for (int index = 0; index < std::ssize(uuids); ++index) {
    cudaDeviceProp properties{};
    check(cudaGetDeviceProperties(&properties, index), "asking about the device");
    for (int byte = 0; byte < 16; ++byte) {
      const bool starts_group = byte == 0 || (byte >= 4 && byte <= 10 && byte % 2 == 0);
      uuids[index] +=
          fmt::format("{}{:02x}", starts_group ? "-" : "", static_cast<std::uint8_t>(properties.uuid.bytes[byte]));
    }
  }
  return uuids;
}

std::unique_ptr<Device> open_device(int index, Alterations alterations) {
  if (const int count = device_count(); index >= count) {
    fail(Code::not_found, "there is no cuda:{}: this host shows {} GPU(s)", index, count);
  }
  return std::make_unique<CudaDevice>(index, std::move(alterations));
}

}  // namespace fkq::cuda
