#include "kernels/cpu/cpu_device.h"

#include <cblas.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <sstream>

#include "kernels/base/error.h"
#include "kernels/restate/restatements.h"

namespace fkq::cpu {
namespace {

class CpuInterval final : public Interval {
 public:
  void begin() override { begin_ = std::chrono::steady_clock::now(); }
  void end() override { end_ = std::chrono::steady_clock::now(); }
  std::optional<double> microseconds() override {
    return std::chrono::duration<double, std::micro>(end_ - begin_).count();
  }

 private:
  std::chrono::steady_clock::time_point begin_;
  std::chrono::steady_clock::time_point end_;
};

class CpuStream final : public Stream {
 public:
  Buffer allocate_memory(std::int64_t bytes) override {
    void* memory = nullptr;
    if (posix_memalign(&memory, kBufferAlignment, std::max<std::int64_t>(bytes, 1)) != 0) {
      fail(Code::out_of_memory, "the host has no room for {} more bytes", bytes);
    }
    return {static_cast<std::byte*>(memory), std::free};
  }

  std::shared_ptr<void> pin(void* /*start*/, std::int64_t /*bytes*/) override { return nullptr; }
  void transfer(const Copy& copy) override { std::memcpy(copy.to, copy.from, copy.bytes); }
  void copy_all(std::span<const Copy> copies) override {
    for (const Copy& copy : copies) transfer(copy);
  }

  void upload(void* to, const void* from, std::int64_t bytes) override { std::memcpy(to, from, bytes); }
  void download(void* to, const void* from, std::int64_t bytes) override { std::memcpy(to, from, bytes); }
  void set_bytes(void* to, std::uint8_t value, std::int64_t bytes) override { std::memset(to, value, bytes); }

  void fill(const Fill& fill) override {
    for (std::int64_t number = 0; number < fill.walk.count; ++number) fill.write(number);
  }

  Verdict compare(const Comparison& comparison) override {
    Verdict verdict;
    for (std::int64_t number = 0; number < comparison.part.walk.count; ++number) {
      verdict.add(number, comparison.sample(number));
    }
    return verdict;
  }

  void wait() override {}

  double time(const std::function<void()>& enqueue) override {
    CpuInterval interval;
    interval.begin();
    enqueue();
    interval.end();
    return interval.microseconds().value();
  }

  std::unique_ptr<Interval> make_interval() override { return std::make_unique<CpuInterval>(); }

  Recording record(std::function<void()> enqueue) override { return enqueue; }

  /// Staging a job leaves its operands in the CPU's caches, so warm is how jobs run here.
  void evict_cache() override {}
};

std::string processor_model() {
  std::ifstream info("/proc/cpuinfo");
  for (std::string line; std::getline(info, line);) {
    if (line.starts_with("model name") && line.find(": ") != std::string::npos) return line.substr(line.find(": ") + 2);
  }
  return "CPU";
}

std::string openblas_version() {
  std::string name;
  std::string version;
  std::istringstream(openblas_get_config()) >> name >> version;
  return fmt::format("openblas {} {}", version, openblas_get_corename());
}

class CpuDevice final : public Device {
 public:
  explicit CpuDevice(std::unique_ptr<KernelFamily> extra)
      : environment_{processor_model(), openblas_get_num_threads(), openblas_version()} {
    // Nominal figures: they only have to put the routes in a sensible order.
    const double fp32_flops = 100e3 * environment_.units;
    rates_ = {.bytes = 4e3,
              .fp64_flops = fp32_flops / 2,
              .fp32_flops = fp32_flops,
              .half_flops = fp32_flops,
              .launch_us = 0.2};
    add_restatements(registry_);
    for (const auto make : {make_openblas, make_direct, make_map}) registry_.add(make());
    if (extra) registry_.add(std::move(extra));
  }

  [[nodiscard]] const Environment& environment() const override { return environment_; }
  [[nodiscard]] const Rates& rates() const override { return rates_; }
  [[nodiscard]] const Registry& registry() const override { return registry_; }
  [[nodiscard]] std::int64_t memory_bytes() const override { return sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE); }
  [[nodiscard]] Conditions conditions() const override { return {}; }
  std::unique_ptr<Stream> open_stream() override { return std::make_unique<CpuStream>(); }

 private:
  Environment environment_;
  Rates rates_;
  Registry registry_;
};

}  // namespace

std::unique_ptr<Device> open_device(std::unique_ptr<KernelFamily> extra) {
  return std::make_unique<CpuDevice>(std::move(extra));
}

}  // namespace fkq::cpu
