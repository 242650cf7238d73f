// A device whose families include those of plugins.
#pragma once

#include <deque>

#include "kernels/plugin/library.h"
#include "kernels/runtime/family.h"

namespace fkq {

class PluggedDevice final : public Device {
 public:
  explicit PluggedDevice(std::unique_ptr<Device> device)
      : device_(std::move(device)), registry_(&device_->registry()) {}

  /// Replaces the plugins' families by those of `families` that are for this kind of device. Other threads may go on
  /// with the registry that they have. Fails, changing nothing, if a name is taken.
  void use(const std::vector<DeclaredFamily>& families);

  [[nodiscard]] const Registry& registry() const override { return *registry_; }
  [[nodiscard]] const Environment& environment() const override { return device_->environment(); }
  [[nodiscard]] const Rates& rates() const override { return device_->rates(); }
  [[nodiscard]] std::int64_t memory_bytes() const override { return device_->memory_bytes(); }
  [[nodiscard]] Conditions conditions() const override { return device_->conditions(); }
  [[nodiscard]] Traits traits() const override { return device_->traits(); }
  void while_current(const std::function<void()>& action) const override { device_->while_current(action); }
  void warm_up() override { device_->warm_up(); }

 private:
  std::unique_ptr<Stream> open_stream() override { return device_->make_stream(); }

  std::unique_ptr<Device> device_;
  std::deque<Registry> registries_;
  std::atomic<const Registry*> registry_;
};

}  // namespace fkq
