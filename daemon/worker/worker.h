// The worker program, for any kind of device. fkqd starts it as `PROGRAM serve|search INDEX`.
#pragma once

#include <functional>
#include <memory>

#include "kernels/runtime/device.h"

namespace fkq {

struct DeviceKind {
  std::function<int()> count;
  std::function<std::unique_ptr<Device>(int index)> open;
  int streams = 1;
};

int run_worker(int argc, char** argv, const DeviceKind& kind);

}  // namespace fkq
