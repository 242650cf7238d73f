#include "daemon/worker/worker.h"
#include "kernels/cuda/cuda_device.h"

int main(int argc, char** argv) {
  return fkq::run_worker(
      argc, argv, {.uuids = fkq::cuda::device_uuids, .open = [](int index) { return fkq::cuda::open_device(index); }});
}
