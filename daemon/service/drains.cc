#include "daemon/service/drains.h"

#include <algorithm>

#include <spdlog/spdlog.h>

namespace fkq {
namespace {

/// A GPU goes by its UUID, since its index may change with a restart.
std::string lasting_name(const DeviceService& device) {
  const DeviceName& name = device.context().name;
  return name.uuid.empty() ? fmt::format("{}:{}", name.kind, std::max(name.index, 0)) : name.uuid;
}

/// Those that a name or a waiting job may still need.
std::vector<ValuePtr> values_in_use(Service& service) {
  std::vector<ValuePtr> values;
  for (const auto& [uid, names] : service.host.tensors.by_user()) {
    for (const auto& [text, name] : names) values.insert(values.end(), {name->latest, name->good});
  }
  for (const Ticket& ticket : service.jobs.under_way()) std::ranges::copy(ticket.inputs, std::back_inserter(values));
  std::erase(values, nullptr);
  return values;
}

void forget_failed_drain(const Markers& drained, const DeviceService& device) try {
  drained.remove(lasting_name(device));
} catch (const Error& error) {
  spdlog::error("{} will be drained after a restart: {}", device.label(), error.what());
}

}  // namespace

void drain_device(Service& service, DeviceService& device, Drain::Done then) {
  const Markers drained = service.host.state.drained();
  drained.add(lasting_name(device));
  device.drain().begin([&service] { return values_in_use(service); },
                       [drained, &device, then = std::move(then)](const std::optional<Failure>& failure) {
                         if (failure) forget_failed_drain(drained, device);
                         then(failure);
                       });
}

void resume_device(Service& service, DeviceService& device) {
  service.host.state.drained().remove(lasting_name(device));
  device.drain().end({Code::denied, device.label() + " was resumed before it had drained"});
}

void restore_drains(Service& service) {
  const std::vector<std::string> drained = service.host.state.drained().list();
  for (DeviceService& device : service.host.pool.devices()) {
    if (std::ranges::count(drained, lasting_name(device)) > 0)
      device.drain().begin([&service] { return values_in_use(service); },
                           [](const std::optional<Failure>& /*failure*/) {});
  }
}

}  // namespace fkq
