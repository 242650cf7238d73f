// An NVIDIA GPU as a device.
#pragma once

#include <limits>
#include <memory>

#include "kernels/runtime/family.h"

namespace fkq::cuda {

/// Fails with `Code::not_found`, saying why, if the host has no driver or no GPU.
int device_count();
/// As nvidia-smi writes them, in the order of the indices.
std::vector<std::string> device_uuids();

/// What tests change about a device.
struct Alterations {
  std::unique_ptr<KernelFamily> extra_family;
  /// Our kernels size their grids for no more than these.
  int most_multiprocessors = std::numeric_limits<int>::max();
};

/// A thread must make a stream of this device before it uses any.
std::unique_ptr<Device> open_device(int index, Alterations alterations = {});

}  // namespace fkq::cuda
