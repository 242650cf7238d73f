// The tma family: ranks the kernel's tilings by a model, and launches one.
#include "kernels/cuda/common/families.h"
#include "kernels/cuda/common/ranked_family.h"
#include "kernels/cuda/tma/kernel.cuh"
#include "kernels/cuda/tma/model.cuh"

namespace fkq::cuda {
namespace tma {
namespace {

Entry entry_of(DType dtype, const Product& product, std::size_t tile) {
  if (dtype == DType::fp32) return entry_for<float, false>(tile);
  if (product.runs_along_columns)
    return dtype == DType::fp16 ? entry_for<__half, true>(tile) : entry_for<__nv_bfloat16, true>(tile);
  return dtype == DType::fp16 ? entry_for<__half, false>(tile) : entry_for<__nv_bfloat16, false>(tile);
}

class TmaKernel final : public Kernel {
 public:
  TmaKernel(CudaStream& stream, Problem problem, const Product& product, const Options& options)
      : problem_(std::move(problem)),
        product_(product),
        grid_(lay_out(product_, options, stream.hardware())),
        entry_(entry_of(problem_.out.dtype, product_, options.tile_number)) {
    stream.allow_all_shared_memory(entry_);
  }

  void launch(Stream& stream, const Arguments& arguments) const override {
    CudaStream& own = CudaStream::from(stream);
    Parameters p = product_.parameters;
    p.left = product_.left.at(arguments.inputs[product_.left_role], own.hardware().index);
    p.right = product_.right.at(arguments.inputs[1 - product_.left_role], own.hardware().index);
    p.prefetch = {problem_, arguments};
    p.destination = {problem_, arguments};
    own.launch(entry_, grid_, p);
  }

 private:
  Problem problem_;
  Product product_;
  Grid grid_;
  Entry entry_;
};

class Tma final : public RankedFamily<Options> {
 public:
  explicit Tma(const Hardware& hardware) : RankedFamily(hardware, kUsualProposals) {}

  [[nodiscard]] FamilyInfo info() const override {
    return {"tma", 1, "fused 16-bit and TF32 GEMMs of aligned factors, and convolutions with channels last"};
  }

 private:
  static constexpr std::size_t kUsualProposals = 14;

  [[nodiscard]] std::vector<Modelled> models(const Problem& problem) const override {
    const auto product = cast_problem(problem);
    std::vector<Modelled> all;
    for (std::size_t tile = 0; product && tile < kTileShapes.size(); ++tile) {
      for (const bool takes_turns : {true, false}) {
        for (const int cluster : {1, 2}) {
          const Options options{tile, takes_turns, cluster};
          all.push_back({options, model_us(problem, *product, options, hardware())});
        }
      }
    }
    return all;
  }

  [[nodiscard]] double with_memory_us(double model_us, const Problem& problem, const Rates& rates) const override {
    // A long run of arithmetic brings the card to its power limit, which lowers its clock.
    constexpr double kAtFullClockUs = 10;
    constexpr double kSlowdownAtPowerLimit = 0.1;
    const double throttling_us = kSlowdownAtPowerLimit * std::max(arithmetic_us(problem, rates) - kAtFullClockUs, 0.0);
    return std::hypot(model_us, 1.2 * memory_us(problem, rates)) + throttling_us + 0.8 * rates.launch_us;
  }

  [[nodiscard]] std::unique_ptr<Kernel> make_kernel(CudaStream& stream, const Problem& problem,
                                                    const Options& options) const override {
    return std::make_unique<TmaKernel>(stream, problem, cast_problem(problem).value(), options);
  }
};

}  // namespace
}  // namespace tma

std::unique_ptr<KernelFamily> make_tma(const Hardware& hardware) { return std::make_unique<tma::Tma>(hardware); }

}  // namespace fkq::cuda
