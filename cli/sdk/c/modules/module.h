// What libfkq looks for in the module of a kind of device. Both come from one build.
#pragma once

#include "kernels/runtime/family.h"

/// Fails by throwing.
extern "C" __attribute__((visibility("default"))) void fkq_open_device(int index, std::unique_ptr<fkq::Device>& device);
