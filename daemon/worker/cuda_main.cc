#include "daemon/worker/worker.h"
#include "kernels/cuda/cuda_device.h"

int main(int argc, char** argv) {
  return fkq::run_worker(argc, argv, {.count = fkq::cuda::device_count, .open = fkq::cuda::open_device, .streams = 4});
}
