// A plugin's family, as one like any other.
#pragma once

#include "kernels/plugin/library.h"
#include "kernels/runtime/family.h"

namespace fkq {

/// Only `propose`, `build` and the kernels run the plugin's code. `device` must outlive the family and its kernels.
std::unique_ptr<KernelFamily> make_plugin_family(const DeclaredFamily& declared, const Device& device);

}  // namespace fkq
