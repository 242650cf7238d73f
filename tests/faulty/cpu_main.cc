#include "daemon/worker/worker.h"
#include "kernels/cpu/cpu_device.h"
#include "tests/faulty/faulty.h"

int main(int argc, char** argv) {
  const auto open = [](int /*index*/) {
    return fkq::cpu::open_device(fkq::test::make_faulty(fkq::cpu::make_direct()));
  };
  return fkq::run_worker(argc, argv, {[] { return std::vector<std::string>(1); }, open});
}
