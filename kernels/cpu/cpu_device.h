// The host's own processor as a device, for laptops and CI.
#pragma once

#include <memory>

#include "kernels/runtime/family.h"

namespace fkq::cpu {

/// Its streams do their work in the calling thread. `extra` is registered after the built-in families.
std::unique_ptr<Device> open_device(std::unique_ptr<KernelFamily> extra = nullptr);

std::unique_ptr<KernelFamily> make_direct();
std::unique_ptr<KernelFamily> make_map();
std::unique_ptr<KernelFamily> make_openblas();

}  // namespace fkq::cpu
