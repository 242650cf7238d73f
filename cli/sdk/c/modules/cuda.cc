#include "cli/sdk/c/modules/module.h"
#include "kernels/cuda/common/cuda_stream.h"
#include "kernels/cuda/cuda_device.h"

void fkq_open_device(int index, std::unique_ptr<fkq::Device>& device) {
  const auto open = [&] { device = fkq::cuda::open_device(index); };
  // Opening one that does not exist says so best.
  if (index >= fkq::cuda::device_count()) return open();
  fkq::cuda::with_device(index, open);
}
