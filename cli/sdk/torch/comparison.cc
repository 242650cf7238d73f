#include "cli/sdk/torch/comparison.h"

#include <algorithm>
#include <chrono>
#include <cmath>

#include "kernels/base/error.h"
#include "kernels/tune/check.h"

namespace fkq::torch {
namespace {

/// A race has at least two rounds, and more while they take less than this in all.
constexpr double kRaceUs = 500;
constexpr int kLeastRounds = 2;
constexpr int kMostRounds = 4;
constexpr int kMostSweeps = 32;

/// The best times of one side.
class Runner {
 public:
  /// The first run may load a kernel or build a plan, so it is not timed.
  Runner(const Device& device, Stream& stream, std::function<void()> run)
      : rates_(device.rates()), stream_(stream), interval_(stream.make_interval()), run_(std::move(run)) {
    run_();
  }

  void run_round() {
    for (int sweep = 0; sweep < sweeps(); ++sweep) stream_.evict_cache();
    interval_->begin();
    const auto start = std::chrono::steady_clock::now();
    run_();
    const std::chrono::duration<double, std::micro> on_host = std::chrono::steady_clock::now() - start;
    interval_->end();
    stream_.wait();
    best.device_us = std::min(best.device_us, interval_->microseconds().value());
    best.host_us = std::min(best.host_us, on_host.count());
  }

  Cost best{INFINITY, INFINITY};

 private:
  /// Sweeping the cache keeps the device busy until the host has enqueued all, so that no gap is timed.
  [[nodiscard]] int sweeps() const {
    constexpr double kUsualHostUs = 50;
    constexpr double kMargin = 2;
    const double sweep_us = 1 + 2 * static_cast<double>(rates_.cache_bytes) / rates_.bytes;
    const double host_us = std::isfinite(best.host_us) ? best.host_us : kUsualHostUs;
    return static_cast<int>(std::min<double>(std::ceil(kMargin * host_us / sweep_us) + 1, kMostSweeps));
  }

  const Rates& rates_;
  Stream& stream_;
  std::unique_ptr<Interval> interval_;
  std::function<void()> run_;
};

class OriginalKernel final : public Kernel {
 public:
  OriginalKernel(Caller& caller, const Statement& statement) : caller_(caller), statement_(statement) {}

  void launch(Stream& stream, const Arguments& arguments) const override {
    const Call other = statement_.call_with(caller_.call(), arguments);
    const Form result = caller_.run_original(&other);
    if (result.strides != statement_.result.strides) fail(Code::unsupported, "PyTorch has changed its layout");
    stream.transfer({arguments.outputs[0], result.address, statement_.job.work.problem.out.bytes()});
  }

 private:
  Caller& caller_;
  const Statement& statement_;
};

}  // namespace

RaceResult race(const Device& device, Stream& stream, Caller& caller, const std::function<void()>& launch_plan) {
  Runner ours(device, stream, launch_plan);
  Runner theirs(device, stream, [&] { caller.run_original(); });
  for (int round = 0; round < kMostRounds; ++round) {
    if (round >= kLeastRounds && round * (ours.best.device_us + theirs.best.device_us) > kRaceUs) break;
    ours.run_round();
    theirs.run_round();
  }
  return {ours.best, theirs.best};
}

std::string check_original(const Device& device, Stream& stream, Caller& caller, const Statement& statement) try {
  Problem problem = statement.job.work.problem;
  problem.scaled = statement.alpha >= 0;
  const OperandSet operands(stream, problem, 0);
  static_cast<void>(Check(device, stream, problem, operands).require_right(OriginalKernel(caller, statement)));
  return "";
} catch (const Error& error) {
  if (error.code() == Code::device_fault) throw;
  return error.code() == Code::wrong_result ? error.what() : "";
}

Difference compare_results(Stream& stream, Caller& caller, const Statement& statement, const void* output) {
  const Operand& out = statement.job.work.problem.out;
  const auto download = [&](const void* from) {
    std::vector<std::byte> bytes(out.bytes());
    stream.download(bytes.data(), from, out.bytes());
    return bytes;
  };
  const std::vector<std::byte> ours = download(output);
  const std::vector<std::byte> theirs = download(caller.run_original().address);
  Difference difference;
  for (std::int64_t index = 0, count = out.span(); index < count; ++index) {
    const double got = load(out.dtype, ours.data(), index);
    const double wanted = load(out.dtype, theirs.data(), index);
    if (std::isfinite(wanted)) difference.scale = std::max(difference.scale, std::abs(wanted));
    if (got == wanted || (std::isnan(got) && std::isnan(wanted))) continue;
    difference.largest = std::isnan(got - wanted) ? INFINITY : std::max(difference.largest, std::abs(got - wanted));
  }
  return difference;
}

}  // namespace fkq::torch
