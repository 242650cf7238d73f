// The experts family: GEMMs with groups of rows, a gate, or scales by block, each in one launch.
#include "kernels/cuda/common/families.h"
#include "kernels/cuda/common/ranked_family.h"
#include "kernels/cuda/experts/kernel.cuh"

namespace fkq::cuda {
namespace experts {
namespace {

Entry entry_of(DType dtype, std::size_t tile) {
  if (dtype == DType::fp8_e4m3) return entry_for<__nv_fp8_e4m3>(tile);
  return dtype == DType::fp16 ? entry_for<__half>(tile) : entry_for<__nv_bfloat16>(tile);
}

class ExpertsKernel final : public Kernel {
 public:
  ExpertsKernel(CudaStream& stream, Problem problem, const Options& options)
      : problem_(std::move(problem)), options_(options), entry_(entry_of(problem_.a().dtype, options.tile_number)) {
    stream.allow_all_shared_memory(entry_);
  }

  void launch(Stream& stream, const Arguments& arguments) const override {
    const Parameters p = parameters_for(problem_, options_, arguments);
    CudaStream::from(stream).launch(entry_, grid_for(problem_, options_, p), p);
  }

 private:
  Problem problem_;
  Options options_;
  Entry entry_;
};

class Experts final : public RankedFamily<Options> {
 public:
  Experts(const Hardware& hardware, const Rates& rates) : RankedFamily(hardware, kUsualProposals), rates_(rates) {}

  [[nodiscard]] FamilyInfo info() const override {
    return {"experts", 1, "16-bit and fp8 GEMMs with offsets, a gate, or scales by block"};
  }
  [[nodiscard]] bool takes_compound() const override { return true; }

 private:
  static constexpr std::size_t kUsualProposals = 12;

  [[nodiscard]] std::vector<Modelled> models(const Problem& problem) const override {
    if (!takes(problem)) return {};
    std::vector<Modelled> all;
    for (const Options& options : all_options(problem, hardware()))
      all.push_back({options, model_us(problem, options, hardware(), rates_)});
    return all;
  }

  [[nodiscard]] double with_memory_us(double model_us, const Problem& problem, const Rates& rates) const override {
    constexpr double kMemorySlowdown = 1.2;
    return std::max(model_us, kMemorySlowdown * memory_us(problem, rates)) + rates.launch_us;
  }

  [[nodiscard]] std::unique_ptr<Kernel> make_kernel(CudaStream& stream, const Problem& problem,
                                                    const Options& options) const override {
    return std::make_unique<ExpertsKernel>(stream, problem, options);
  }

  Rates rates_;
};

}  // namespace
}  // namespace experts

std::unique_ptr<KernelFamily> make_experts(const Hardware& hardware, const Rates& rates) {
  return std::make_unique<experts::Experts>(hardware, rates);
}

}  // namespace fkq::cuda
