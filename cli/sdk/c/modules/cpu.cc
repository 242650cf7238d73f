#include "cli/sdk/c/modules/module.h"
#include "kernels/cpu/cpu_device.h"

void fkq_open_device(int /*index*/, std::unique_ptr<fkq::Device>& device) { device = fkq::cpu::open_device(); }
