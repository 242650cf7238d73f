#include "kernels/plugin/plugged_device.h"

#include "kernels/plugin/plugin_family.h"

namespace fkq {

void PluggedDevice::use(const std::vector<DeclaredFamily>& families) {
  Registry registry = device_->registry();
  const bool is_cuda = traits().compute_capability > 0;
  for (const DeclaredFamily& family : families) {
    if (family.is_for_cuda == is_cuda) registry.add(make_plugin_family(family, *device_));
  }
  registry_ = &registries_.emplace_back(std::move(registry));
}

}  // namespace fkq
