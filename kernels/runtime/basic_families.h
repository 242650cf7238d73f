// The two families that every device has, less the part that runs on the device.
#pragma once

#include "kernels/operations/conv_relation.h"
#include "kernels/runtime/family.h"

namespace fkq {

/// `kSolve(stream, problem, formula, part)` computes one part of the output. `kMend`, with the same arguments, sums
/// again only the channels whose weights are not finite. `kEstimate` is as `estimate_us`.
template <auto kSolve, auto kMend, auto kEstimate>
class DirectFamily final : public KernelFamily {
 public:
  [[nodiscard]] FamilyInfo info() const override {
    return {std::string(kDirectFamily), 1, "the definition itself, in float64: slow, but solves anything"};
  }
  [[nodiscard]] bool takes_split() const override { return true; }
  [[nodiscard]] bool takes_compound() const override { return true; }
  [[nodiscard]] bool takes_empty() const override { return true; }

  [[nodiscard]] std::optional<double> estimate_us(const Problem& problem, const Rates& rates) const override {
    return kEstimate(problem, rates);
  }

  [[nodiscard]] std::unique_ptr<Kernel> build(Stream&, const Problem& problem, const KernelSpec& spec) const override {
    const bool mends = is_data_pass(problem.op) && setting_or(spec.settings, kMendsSetting, 0) != 0;
    return std::make_unique<DirectKernel>(problem, mends ? kMend : kSolve);
  }

 private:
  struct DirectKernel final : Kernel {
    DirectKernel(Problem given, decltype(kSolve) on_each_part)
        : problem(std::move(given)), parts(output_parts(problem)), write_part(on_each_part) {}

    void launch(Stream& stream, const Arguments& arguments) const override {
      if (problem.out.order != Order::strided) stream.set_bytes(arguments.outputs[0], 0, problem.out.bytes());
      const Formula formula(problem, arguments.inputs, arguments.scalars);
      for (std::size_t slot = 0; slot < parts.size(); ++slot)
        write_part(stream, problem, formula, PartView(problem, parts[slot], arguments.outputs[slot]));
    }

    Problem problem;
    std::vector<OutputPart> parts;
    decltype(kSolve) write_part;
  };
};

/// A `MapKernel` is made from a stream and a map. `kEstimate` is as `estimate_us`.
template <class MapKernel, auto kEstimate = floor_us>
class MapFamily final : public KernelFamily {
 public:
  [[nodiscard]] FamilyInfo info() const override {
    return {std::string(kMapFamily), 1, "the copies and epilogues that restatements ask for"};
  }

  [[nodiscard]] std::optional<double> estimate_us(const Problem& problem, const Rates& rates) const override {
    return problem.op == Op::map ? std::optional(kEstimate(problem, rates)) : std::nullopt;
  }

  [[nodiscard]] std::unique_ptr<Kernel> build(Stream& stream, const Problem& map, const KernelSpec&) const override {
    return std::make_unique<MapKernel>(stream, map);
  }
};

}  // namespace fkq
