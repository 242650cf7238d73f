// An NVIDIA GPU as a device.
#pragma once

#include <memory>

#include "kernels/runtime/family.h"

namespace fkq::cuda {

/// Fails with `Code::not_found`, saying why, if the host has no driver or no GPU.
int device_count();
/// As nvidia-smi writes them, in the order of the indices.
std::vector<std::string> device_uuids();

/// A thread must make a stream of this device before it uses any. `extra` is one more family, for tests.
std::unique_ptr<Device> open_device(int index, std::unique_ptr<KernelFamily> extra = nullptr);

}  // namespace fkq::cuda
