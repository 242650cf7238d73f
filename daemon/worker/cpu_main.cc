#include "daemon/worker/worker.h"
#include "kernels/cpu/cpu_device.h"

int main(int argc, char** argv) {
  return fkq::run_worker(
      argc, argv,
      {.uuids = [] { return std::vector<std::string>(1); }, .open = [](int) { return fkq::cpu::open_device(); }});
}
