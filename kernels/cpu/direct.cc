#include "kernels/cpu/cpu_device.h"

namespace fkq::cpu {
namespace {

class DirectKernel final : public Kernel {
 public:
  explicit DirectKernel(Problem problem) : problem_(std::move(problem)), parts_(output_parts(problem_)) {}

  void launch(Stream& stream, const Arguments& arguments) const override {
    if (problem_.out.order != Order::strided) stream.set_bytes(arguments.outputs[0], 0, problem_.out.bytes());
    const Formula formula(problem_, arguments.inputs, arguments.scalars);
    for (std::size_t slot = 0; slot < parts_.size(); ++slot) {
      const PartView part(problem_, parts_[slot], arguments.outputs[slot]);
      for (std::int64_t number = 0; number < part.walk.count; ++number) {
        const Index in_part = part.walk.index(number);
        const Index index = part.in_whole(in_part);
        part.view.set(in_part, formula.finish(index, formula.sum(index)).value);
      }
    }
  }

 private:
  Problem problem_;
  std::vector<OutputPart> parts_;
};

class Direct final : public KernelFamily {
 public:
  [[nodiscard]] FamilyInfo info() const override {
    return {std::string(kDirectFamily), 1, "the definition itself, in float64: slow, but solves anything"};
  }

  [[nodiscard]] std::optional<double> estimate_us(const Problem& problem, const Rates& rates) const override {
    constexpr double kFlopsPerUs = 500;
    return flops(problem) / kFlopsPerUs + 10 * floor_us(problem, rates);
  }

  [[nodiscard]] std::unique_ptr<Kernel> build(Stream& /*stream*/, const Problem& problem,
                                              const KernelSpec& /*spec*/) const override {
    return std::make_unique<DirectKernel>(problem);
  }
};

}  // namespace

std::unique_ptr<KernelFamily> make_direct() { return std::make_unique<Direct>(); }

}  // namespace fkq::cpu
