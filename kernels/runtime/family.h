// Kernel families: whatever proposes plans for the problems that it recognises.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "kernels/runtime/device.h"

namespace fkq {

class Draft;

/// The memory and values of one launch.
struct Arguments {
  /// Null where a kernel must not read it.
  [[nodiscard]] const void* addend() const { return scalars.beta != 0 ? inputs[kAddend] : nullptr; }

  InputPointers inputs{};
  /// One for each output part.
  std::span<void* const> outputs;
  /// Holds nothing between launches.
  void* workspace = nullptr;
  /// Written by `prepare`, and read by every launch after it.
  void* prepared = nullptr;
  Scalars scalars;
};

/// Solves one problem. Any number of streams may use it at once.
class Kernel {
 public:
  virtual ~Kernel() = default;

  [[nodiscard]] virtual std::int64_t workspace_bytes() const { return 0; }
  [[nodiscard]] virtual std::int64_t prepared_bytes() const { return 0; }
  /// See `KernelSpec::compiled`.
  [[nodiscard]] virtual std::string compiled() const { return {}; }
  /// Does the work that depends on constant operands alone.
  virtual void prepare(Stream& /*stream*/, const Arguments& /*arguments*/) const {}
  /// Neither allocates nor waits, so it can be recorded.
  virtual void launch(Stream& stream, const Arguments& arguments) const = 0;
};

/// Offers kernels. Thread-safe, given a stream per thread.
class KernelFamily {
 public:
  virtual ~KernelFamily() = default;

  [[nodiscard]] virtual FamilyInfo info() const = 0;
  /// Whether it is the vendor's usual library, whose first proposal is what programs get without fkq.
  [[nodiscard]] virtual bool is_library() const { return false; }
  /// Whether it is also asked about problems whose output is split.
  [[nodiscard]] virtual bool takes_split() const { return false; }
  /// Whether it is also asked about compound GEMMs.
  [[nodiscard]] virtual bool takes_compound() const { return false; }
  /// Whether it is also asked about problems with no outputs or no terms.
  [[nodiscard]] virtual bool takes_empty() const { return false; }
  /// A rough time, from the problem alone; nothing if the family cannot solve it. The lowest is the pick by rule.
  [[nodiscard]] virtual std::optional<double> estimate_us(const Problem& problem, const Rates& rates) const = 0;
  /// Kernels to try, the most promising first. `Tune::off` asks only for those that are safe to run untimed.
  [[nodiscard]] virtual std::vector<Settings> propose(Stream& /*stream*/, const Problem& /*problem*/,
                                                      Tune /*effort*/) const {
    return {Settings{}};
  }
  /// More kernels, near one that did well.
  [[nodiscard]] virtual std::vector<Settings> vary(Stream& /*stream*/, const Problem& /*problem*/,
                                                   const Settings& /*good*/, Tune /*effort*/) const {
    return {};
  }
  /// For a problem that has an estimate. Fails with `Code::unsupported` if the settings do not fit it.
  [[nodiscard]] virtual std::unique_ptr<Kernel> build(Stream& stream, const Problem& problem,
                                                      const KernelSpec& spec) const = 0;
};

/// Puts copies round a smaller or simpler problem. Knows nothing of the device.
struct Restatement {
  FamilyInfo info;
  /// The ways in which it applies to `problem`. None for an operation that it does not know.
  std::vector<std::string> (*variants)(const Problem& problem);
  /// `variant` is one that it offered for the draft's core.
  void (*apply)(Draft& draft, const std::string& variant);
  /// Whether it is also asked about compound GEMMs.
  bool takes_compound = false;
};

/// These ask only what knows that kind of problem.
std::optional<double> estimate_with(const KernelFamily& family, const Problem& problem, const Rates& rates);
std::vector<std::string> variants_of(const Restatement& restatement, const Problem& problem);

/// Two families that every device has: the one that runs maps, and the slow one that solves any problem.
inline constexpr std::string_view kMapFamily = "map";
inline constexpr std::string_view kDirectFamily = "direct";
/// With this setting, `direct` only mends what the steps before it wrote. See kernels/element/mending.h.
inline constexpr std::string_view kMendsSetting = "mends";

/// The families of one device. Copies share them.
class Registry {
 public:
  /// A name registered twice is an error. Restatements apply in the order in which they were added.
  void add(std::shared_ptr<KernelFamily> family);
  void add(Restatement restatement);

  [[nodiscard]] const std::vector<std::shared_ptr<KernelFamily>>& kernels() const { return kernels_; }
  [[nodiscard]] const std::vector<Restatement>& restatements() const { return restatements_; }
  [[nodiscard]] const std::vector<FamilyInfo>& families() const { return families_; }

  /// These fail with `Code::not_found`.
  [[nodiscard]] const KernelFamily& kernel(std::string_view name) const;
  [[nodiscard]] const Restatement& restatement(std::string_view name) const;

 private:
  void claim(FamilyInfo info);

  std::vector<std::shared_ptr<KernelFamily>> kernels_;
  std::vector<Restatement> restatements_;
  std::vector<FamilyInfo> families_;
};

}  // namespace fkq
