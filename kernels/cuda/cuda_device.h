// An NVIDIA GPU as a device.
#pragma once

#include <memory>

#include "kernels/runtime/family.h"

namespace fkq::cuda {

/// Fails with `Code::not_found`, saying why, if the host has no driver or no GPU.
int device_count();

/// A stream of this device must be made in the thread that will use it.
std::unique_ptr<Device> open_device(int index);

}  // namespace fkq::cuda
