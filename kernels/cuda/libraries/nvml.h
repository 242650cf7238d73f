#pragma once

#include <string>

#include "kernels/runtime/device.h"

namespace fkq::cuda {

/// Asks the driver about the GPU at a PCI address. What it cannot tell is reported as undisturbed.
Conditions read_conditions(const std::string& bus_id);

}  // namespace fkq::cuda
