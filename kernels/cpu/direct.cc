#include "kernels/cpu/cpu_device.h"
#include "kernels/element/mending.h"
#include "kernels/runtime/basic_families.h"

namespace fkq::cpu {
namespace {

void solve_part(Stream& /*stream*/, const Problem& /*problem*/, const Formula& formula, const PartView& part) {
  for (std::int64_t number = 0; number < part.walk.count; ++number) {
    const Index in_part = part.walk.index(number);
    const auto sum_at = [&](const Index& place) { return formula.sum(place); };
    part.view.set(in_part, formula.output(part.in_whole(in_part), sum_at));
  }
}

void mend_part(Stream& /*stream*/, const Problem& /*problem*/, const Formula& formula, const PartView& part) {
  for (std::int64_t channel = 0; channel < part.view.shape[1]; ++channel) {
    if (!has_finite_weights(formula, part.first_channel + channel, 0, 1))
      sum_channel_again(formula, part, channel, 0, 1);
  }
}

double direct_us(const Problem& problem, const Rates& rates) {
  constexpr double kFlopsPerUs = 500;
  return flops(problem) / kFlopsPerUs + 10 * floor_us(problem, rates);
}

}  // namespace

std::unique_ptr<KernelFamily> make_direct() {
  return std::make_unique<DirectFamily<solve_part, mend_part, direct_us>>();
}

}  // namespace fkq::cpu
