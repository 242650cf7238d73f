// The commands that drain a device and resume it. Each is on disk before it takes effect, or else it fails.
#include <algorithm>

#include <spdlog/spdlog.h>

#include "daemon/service/commands.h"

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

std::pair<std::vector<DeviceService*>, json::object> named_devices(const Call& call) {
  const auto devices = call.host().pool.covered_by(DeviceName::parse(call.text("device")));
  json::array labels;
  for (const DeviceService* device : devices) labels.emplace_back(device->label());
  return {devices, {{"devices", labels}}};
}

void drain(const Call& call) {
  call.require_admin("drain a device");
  const auto [devices, answer] = named_devices(call);
  const Markers drained = call.host().state.drained();
  const auto left = std::make_shared<std::size_t>(devices.size());
  for (DeviceService* device : devices) {
    const auto then = [drained, device, left, answer = answer, reply = call.request.reply](const auto& failure) {
      if (failure) forget_failed_drain(drained, *device);
      if (*left == 0) return;
      *left = failure ? 0 : *left - 1;
      if (*left == 0) reply.send_unless(failure, answer);
    };
    drained.add(lasting_name(*device));
    device->drain().begin([&service = call.service] { return values_in_use(service); }, then);
  }
}

void resume(const Call& call) {
  call.require_admin("resume a device");
  const auto [devices, answer] = named_devices(call);
  for (DeviceService* device : devices) {
    call.host().state.drained().remove(lasting_name(*device));
    device->drain().end({Code::denied, device->label() + " was resumed before it had drained"});
  }
  call.reply(answer);
}

}  // namespace

std::vector<Command> drain_commands() { return {{"drain", {"device"}, drain}, {"resume", {"device"}, resume}}; }

void restore_drains(Service& service) {
  const std::vector<std::string> drained = service.host.state.drained().list();
  for (DeviceService& device : service.host.pool.devices()) {
    if (std::ranges::count(drained, lasting_name(device)) > 0)
      device.drain().begin([&service] { return values_in_use(service); },
                           [](const std::optional<Failure>& /*failure*/) {});
  }
}

}  // namespace fkq
