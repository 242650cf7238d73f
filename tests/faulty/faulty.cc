#include "tests/faulty/faulty.h"

#include <filesystem>
#include <fstream>
#include <thread>

#include "kernels/base/error.h"

namespace fkq::test {
namespace {

constexpr int kOutOfBounds = 66;
constexpr int kHang = 67;
/// Well under `kLightUs`: a heavier job is sent alone, and so never merges.
constexpr std::chrono::microseconds kSlowLaunch{20};

std::string variable(const char* name) { return std::getenv(name) != nullptr ? std::getenv(name) : ""; }

bool has_slow_launches() { return !variable("FKQ_SLOW_LAUNCHES").empty(); }

class FaultyKernel final : public Kernel {
 public:
  FaultyKernel(std::unique_ptr<Kernel> right, std::int64_t fault) : right_(std::move(right)), fault_(fault) {}

  void launch(Stream& stream, const Arguments& arguments) const override {
    right_->launch(stream, arguments);
    if (has_slow_launches()) std::this_thread::sleep_for(kSlowLaunch);
    const auto asks_for = [&](int fault) { return fault_ == fault || arguments.scalars.alpha == 600 + fault; };
    if (!asks_for(kOutOfBounds) && !asks_for(kHang)) return;
    std::ofstream(variable("FKQ_FAULT_LOG"), std::ios::app) << "fault\n";
    if (asks_for(kHang)) std::this_thread::sleep_for(std::chrono::hours(1));
    const Copy wild{static_cast<std::byte*>(arguments.outputs[0]) + (std::int64_t{1} << 46), arguments.inputs[kA], 16};
    stream.copy_all({&wild, 1});
  }

 private:
  std::unique_ptr<Kernel> right_;
  std::int64_t fault_;
};

class Faulty final : public KernelFamily {
 public:
  explicit Faulty(std::unique_ptr<KernelFamily> direct) : direct_(std::move(direct)) {}

  [[nodiscard]] FamilyInfo info() const override { return {"faulty", 1, "misbehaves on request"}; }

  [[nodiscard]] std::optional<double> estimate_us(const Problem& problem, const Rates& /*rates*/) const override {
    if (has_slow_launches() && problem.op != Op::map) return 0;
    return problem.family == "faulty" ? std::optional(1.0) : std::nullopt;
  }

  [[nodiscard]] std::vector<Settings> propose(Stream& /*stream*/, const Problem& /*problem*/,
                                              Tune /*effort*/) const override {
    return {{{"variant", 1}}, {{"variant", 2}}};
  }

  [[nodiscard]] std::unique_ptr<Kernel> build(Stream& stream, const Problem& problem,
                                              const KernelSpec& spec) const override {
    const std::int64_t variant = setting_or(spec.settings, "variant", 0);
    std::int64_t stale = 0;
    std::ifstream(variable("FKQ_STALE_FLAG")) >> stale;
    if (variant == stale) fail(Code::unsupported, "this variant is gone");
    return std::make_unique<FaultyKernel>(direct_->build(stream, problem, {}), variant == 1 ? problem.depth() : 0);
  }

 private:
  std::unique_ptr<KernelFamily> direct_;
};

}  // namespace

std::unique_ptr<KernelFamily> make_faulty(std::unique_ptr<KernelFamily> direct) {
  return std::make_unique<Faulty>(std::move(direct));
}

}  // namespace fkq::test
