// The worker program, for any kind of device. fkqd starts it as `PROGRAM serve|search INDEX|UUID`.
// `fkq doctor` starts it with `check`, which loads every library before it answers. With `vet`, it opens no
// device, and tries one plugin.
#pragma once

#include <functional>
#include <memory>

#include "kernels/runtime/device.h"

namespace fkq {

struct DeviceKind {
  /// One for each device of this kind that the process may use. Empty where a device has none.
  std::function<std::vector<std::string>()> uuids;
  std::function<std::unique_ptr<Device>(int index)> open;
};

int run_worker(int argc, char** argv, const DeviceKind& kind);

}  // namespace fkq
