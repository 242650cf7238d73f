#include "kernels/plugin/plugged_device.h"

#include <algorithm>
#include <cmath>

#include "kernels/base/error.h"
#include "kernels/plugin/description.h"
#include "kernels/runtime/matrix.h"

namespace fkq {
namespace {

constexpr std::size_t kLongestMessage = 400;

/// A plugin written in C++ may throw, although it should not.
template <class Call>
auto call_plugin(const fkq_family& family, const Call& call) try {
  return call();
} catch (...) {
  fail(Code::unsupported, "{} threw an exception", family.name);
}

struct Offer {
  Settings settings;
  std::int64_t workspace_bytes = 0;
  std::int64_t prepared_bytes = 0;
};

struct OfferList : fkq_offers {
  OfferList()
      : fkq_offers{[](fkq_offers* list, const fkq_kernel* kernel) { static_cast<OfferList*>(list)->take(*kernel); }} {}

  /// It must not throw through the plugin's frames.
  void take(const fkq_kernel& kernel) {
    Offer& offer = offers.emplace_back(Offer{{}, kernel.workspace_bytes, kernel.prepared_bytes});
    if (std::min({kernel.workspace_bytes, kernel.prepared_bytes, kernel.setting_count}) < 0) flaw = "a negative size";
    for (std::int64_t number = 0; number < kernel.setting_count && flaw.empty(); ++number) {
      const fkq_setting& setting = kernel.settings[number];
      if (is_plain_name(setting.name) && std::ranges::count(offer.settings, setting.name, &Setting::name) == 0) {
        offer.settings.push_back({setting.name, setting.value});
      } else {
        flaw = "a setting whose name is repeated, or not lower-case letters, digits and underscores";
      }
    }
  }

  std::vector<Offer> offers;
  std::string flaw;
};

bool has_layout(const Problem& problem, int layout) {
  const std::array operands = {&problem.a(), &problem.b(), &problem.out};
  if (std::ranges::any_of(operands, [](const Operand* operand) { return operand->order != Order::strided; }))
    return false;
  if (layout == FKQ_ANY_LAYOUT) return true;
  if (problem.op == Op::gemm) {
    return as_matrix(problem.a(), layout == FKQ_NN || layout == FKQ_NT) &&
           as_matrix(problem.b(), layout == FKQ_NN || layout == FKQ_TN) && as_matrix(problem.out, true);
  }
  const Axes axes =
      layout_axes(layout == FKQ_CHANNELS_LAST ? Layout::channels_last : Layout::channels_first, kConvRank);
  return std::ranges::all_of(operands, [&](const Operand* operand) { return is_dense(*operand, axes); });
}

class PluginKernel final : public Kernel {
 public:
  PluginKernel(const fkq_family& family, const fkq_device& device, const Problem& problem, Offer offer)
      : family_(family), device_(device), description_(problem), offer_(std::move(offer)) {
    for (int role = 0; role < kRoleCount; ++role)
      is_constant_[role] = problem.has(role) && problem.inputs[role]->constant;
    for (const Setting& setting : offer_.settings) settings_.push_back({setting.name.c_str(), setting.value});
  }

  [[nodiscard]] std::int64_t workspace_bytes() const override { return offer_.workspace_bytes; }
  [[nodiscard]] std::int64_t prepared_bytes() const override { return offer_.prepared_bytes; }
  void launch(Stream& stream, const Arguments& arguments) const override { run(family_.launch, stream, arguments); }

  /// What it makes serves launches with other scalars and other tensors, so it must not see those.
  void prepare(Stream& stream, const Arguments& arguments) const override {
    if (family_.prepare == nullptr) return;
    Arguments lasting = arguments;
    for (int role = 0; role < kRoleCount; ++role) {
      if (!is_constant_[role]) lasting.inputs[role] = nullptr;
    }
    lasting.outputs = {};
    lasting.scalars = {NAN, NAN, NAN};
    run(family_.prepare, stream, lasting);
  }

 private:
  void run(const char* (*phase)(const fkq_call*), const Stream& stream, const Arguments& arguments) const {
    const Description::Bound problem(description_, arguments);
    const fkq_kernel kernel{settings_.data(), std::ssize(settings_), offer_.workspace_bytes, offer_.prepared_bytes};
    const auto [alpha, beta, clip] = arguments.scalars;
    const fkq_call call{problem.get(), &device_, &kernel, stream.native(), arguments.workspace, arguments.prepared,
                        alpha,         beta,     clip};
    if (const char* const message = call_plugin(family_, [&] { return phase(&call); }))
      fail(Code::unsupported, "{} failed: {}", family_.name, std::string_view(message).substr(0, kLongestMessage));
  }

  const fkq_family& family_;
  fkq_device device_;
  Description description_;
  Offer offer_;
  std::vector<fkq_setting> settings_;
  std::array<bool, kRoleCount> is_constant_{};
};

/// Only `propose`, `build` and the kernels run the plugin's code. `device` must outlive the family and its kernels.
class PluginFamily final : public KernelFamily {
 public:
  PluginFamily(const DeclaredFamily& declared, const Device& device)
      : table_(*declared.table),
        info_(declared.info),
        device_{table_.device_kind,           device.environment().units, device.traits().compute_capability,
                device.traits().shared_bytes, device.rates().cache_bytes, device.environment().model.c_str()} {}

  [[nodiscard]] FamilyInfo info() const override { return info_; }
  [[nodiscard]] bool takes_split() const override { return (table_.flags & FKQ_TAKES_SPLIT) != 0; }

  /// Nothing is known of its speed, so it gets the benefit of the doubt.
  [[nodiscard]] std::optional<double> estimate_us(const Problem& problem, const Rates& rates) const override {
    const bool fits = info_.is_plugin_for(problem) && has_layout(problem, table_.layout);
    return fits ? std::optional(floor_us(problem, rates)) : std::nullopt;
  }

  [[nodiscard]] std::vector<Settings> propose(Stream& /*stream*/, const Problem& problem,
                                              Tune /*effort*/) const override {
    std::vector<Settings> proposals;
    for (Offer& offer : offers_for(problem)) proposals.push_back(std::move(offer.settings));
    return proposals;
  }

  [[nodiscard]] std::unique_ptr<Kernel> build(Stream& /*stream*/, const Problem& problem,
                                              const KernelSpec& spec) const override {
    std::vector<Offer> offers = offers_for(problem);
    const auto offer = std::ranges::find(offers, spec.settings, &Offer::settings);
    if (offer == offers.end()) fail(Code::unsupported, "{} does not offer this kernel for this problem", info_.name);
    return std::make_unique<PluginKernel>(table_, device_, problem, std::move(*offer));
  }

 private:
  [[nodiscard]] std::vector<Offer> offers_for(const Problem& problem) const {
    const Description description(problem);
    OfferList list;
    call_plugin(table_, [&] { table_.offer(description.get(), &device_, &list); });
    if (!list.flaw.empty()) fail(Code::unsupported, "{} offers a kernel with {}", info_.name, list.flaw);
    return std::move(list.offers);
  }

  const fkq_family& table_;
  FamilyInfo info_;
  fkq_device device_;
};

}  // namespace

void PluggedDevice::use(const std::vector<DeclaredFamily>& families) {
  Registry registry = device_->registry();
  const bool is_cuda = traits().compute_capability > 0;
  for (const DeclaredFamily& family : families) {
    if (family.is_for_cuda == is_cuda) registry.add(std::make_unique<PluginFamily>(family, *device_));
  }
  registry_ = &registries_.emplace_back(std::move(registry));
}

}  // namespace fkq
