#include "daemon/device_pool.h"

#include <algorithm>

#include <fmt/format.h>
#include <spdlog/spdlog.h>

namespace fkq {
namespace {

bool host_has_gpu_driver() { return std::filesystem::exists("/dev/nvidiactl"); }

}  // namespace

DevicePool::DevicePool(EventLoop& loop, TuningStore& store, const std::vector<DeviceName>& names, Callback on_ready)
    : loop_(loop), store_(store), on_ready_(std::move(on_ready)), is_discovering_(names.empty()), fallback_(loop) {
  for (const DeviceName& name : names) add(name);
  if (!is_discovering_) return;
  if (const DeviceName first{"cuda", 0}; std::filesystem::exists(first.program())) {
    add(first);
  } else {
    use_cpu("fkq was built without CUDA");
  }
}

void DevicePool::add(const DeviceName& name) {
  if (!std::filesystem::exists(name.program())) {
    fail(Code::not_found, "cannot use {}: there is no {}. Was fkq built without CUDA?", name.text(),
         name.program().string());
  }
  devices_.emplace_back(loop_, name, [this](DeviceService& device, const Hello& hello) { on_hello(device, hello); });
}

void DevicePool::use_cpu(const std::string& reason) {
  spdlog::log(host_has_gpu_driver() ? spdlog::level::warn : spdlog::level::info, "using the CPU, because {}", reason);
  is_discovering_ = false;
  devices_.clear();
  add({"cpu"});
}

void DevicePool::on_hello(DeviceService& device, const Hello& hello) {
  if (hello.failure) {
    const Failure& failure = *hello.failure;
    if (!is_discovering_ || (failure.code != Code::not_found && host_has_gpu_driver())) {
      fail(failure.code, "cannot use {}: {}", device.name().text(), failure.message);
    }
    fallback_.set({}, [this, failure] { use_cpu(failure.message); });
    return;
  }
  if (std::exchange(is_discovering_, false)) {
    for (int index = 1; index < hello.devices; ++index) add({device.name().kind, index});
  }
  auto book = std::ranges::find(books_, hello.environment, &ChoiceBook::environment);
  if (book == books_.end()) book = books_.emplace(books_.end(), store_, hello.environment, hello.families);
  device.open(*book, hello.memory_bytes);
  spdlog::info("{} is {}", device.name().text(), describe(hello.environment));
  if (std::ranges::all_of(devices_, &DeviceService::is_open)) on_ready_();
}

DeviceService& DevicePool::place(const Job& job) {
  const bool takes_any = job.device.empty() || job.device == "auto";
  const std::string wanted = takes_any ? "" : DeviceName::parse(job.device).text();
  DeviceService* best = nullptr;
  std::vector<std::string> names;
  for (DeviceService& device : devices_) {
    names.push_back(device.name().text());
    const bool suits = takes_any || names.back() == wanted || device.name().kind == job.device;
    if (suits && (best == nullptr || device.load() < best->load())) best = &device;
  }
  if (best == nullptr)
    fail(Code::invalid_job, "device is {}, but this daemon has {}", job.device, fmt::join(names, ", "));
  return *best;
}

}  // namespace fkq
