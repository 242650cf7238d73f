#include "daemon/worker/worker.h"
#include "kernels/cuda/common/families.h"
#include "kernels/cuda/cuda_device.h"
#include "tests/faulty/faulty.h"

int main(int argc, char** argv) {
  const auto open = [](int index) {
    return fkq::cuda::open_device(index, {.extra_family = fkq::test::make_faulty(fkq::cuda::make_direct())});
  };
  return fkq::run_worker(argc, argv, {fkq::cuda::device_uuids, open});
}
