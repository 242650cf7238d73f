// The halo family: ranks the kernel's tilings by a model, and launches one.
#include "kernels/cuda/common/families.h"
#include "kernels/cuda/common/ranked_family.h"
#include "kernels/cuda/halo/kernel.cuh"
#include "kernels/cuda/halo/model.cuh"

namespace fkq::cuda {
namespace halo {
namespace {

template <class T>
class HaloKernel final : public Kernel {
 public:
  HaloKernel(CudaStream& stream, Problem problem, const Tiling& tiling)
      : problem_(std::move(problem)), tiling_(tiling), entry_(entry_for<T>(tiling.options.tile_number)) {
    stream.allow_all_shared_memory(entry_);
  }

  [[nodiscard]] std::int64_t workspace_bytes() const override { return packs_once() ? 0 : packed_bytes(); }
  [[nodiscard]] std::int64_t prepared_bytes() const override { return packs_once() ? packed_bytes() : 0; }

  void prepare(Stream& stream, const Arguments& arguments) const override {
    if (packs_once()) pack(stream, arguments, {});
  }

  void launch(Stream& stream, const Arguments& arguments) const override {
    Parameters p = tiling_.parameters;
    const Prefetch prefetch(problem_, arguments);
    if (packs_once()) {
      p.prefetch = prefetch;
      p.prefetch.replace(kB, arguments.prepared, packed_bytes());
    } else {
      pack(stream, arguments, prefetch);
    }
    p.weights = static_cast<const std::byte*>(packed_weights(arguments));
    p.input.data = arguments.inputs[kA];
    p.destination = {problem_, arguments};
    CudaStream::from(stream).launch(entry_, tiling_.grid, p);
  }

 private:
  [[nodiscard]] bool packs_once() const { return problem_.b().constant; }
  [[nodiscard]] std::int64_t packed_bytes() const { return std::int64_t{tiling_.packing.count} * kChunkBytes; }
  [[nodiscard]] void* packed_weights(const Arguments& arguments) const {
    return packs_once() ? arguments.prepared : arguments.workspace;
  }

  void pack(Stream& stream, const Arguments& arguments, const Prefetch& prefetch) const {
    Packing p = tiling_.packing;
    p.weights = arguments.inputs[kB];
    p.packed = static_cast<uint4*>(packed_weights(arguments));
    p.prefetch = prefetch;
    CudaStream::from(stream).launch(pack_weights<T>, {dim3(ceil_div(p.count, kPackingThreads)), kPackingThreads}, p);
  }

  Problem problem_;
  Tiling tiling_;
  Entry entry_;
};

/// It leaves out tiles and stages that would be more than half empty, unless they are the smallest.
std::vector<Options> options_for(const Problem& conv) {
  if (!is_covered(conv)) return {};
  const std::int64_t filters = conv.out.size(1) / conv.groups;
  const std::int64_t channel_bytes = conv.b().size(1) * size_of(conv.out.dtype);
  std::vector<Options> all;
  for (std::size_t tile = 0; tile < kTileShapes.size(); ++tile) {
    if (kTileShapes[tile].filters >= 2 * filters && tile > 0) continue;
    for (const int chunks : {0, 2, 4, 8, 16}) {
      if (chunks == 0 ? conv.b().size(4) == 1 : chunks > kStepChunks && chunks * kChunkBytes >= 2 * channel_bytes)
        continue;
      for (const int strip : {0, 32, 64, 128}) {
        if (strip == 0 || (conv.b().size(3) > 1 && conv.out.size(4) > strip)) all.push_back({tile, chunks, strip});
      }
    }
  }
  return all;
}

class Halo final : public RankedFamily<Options> {
 public:
  explicit Halo(const Hardware& hardware) : RankedFamily(hardware, kUsualProposals) {}

  [[nodiscard]] FamilyInfo info() const override {
    return {"halo", 2, "fused 16-bit and TF32 convolutions in any layout, which load an input once for all taps"};
  }

 private:
  static constexpr std::size_t kUsualProposals = 12;

  [[nodiscard]] std::vector<Modelled> models(const Problem& problem) const override {
    std::vector<Modelled> all;
    for (const Options& options : options_for(problem)) {
      if (const auto tiling = Tiler(problem, options, hardware()).lay_out())
        all.push_back({options, model_us(*tiling, problem)});
    }
    return all;
  }

  [[nodiscard]] double with_memory_us(double model_us, const Problem& problem, const Rates& rates) const override {
    constexpr double kMemorySlowdown = 1.8;
    constexpr double kLaunchSlowdown = 1.15;
    return std::hypot(model_us, kMemorySlowdown * memory_us(problem, rates)) + kLaunchSlowdown * rates.launch_us;
  }

  [[nodiscard]] std::unique_ptr<Kernel> make_kernel(CudaStream& stream, const Problem& problem,
                                                    const Options& options) const override {
    const Tiling tiling = Tiler(problem, options, hardware()).lay_out().value();
    if (problem.out.dtype == DType::fp16) return std::make_unique<HaloKernel<__half>>(stream, problem, tiling);
    if (problem.out.dtype == DType::bf16) return std::make_unique<HaloKernel<__nv_bfloat16>>(stream, problem, tiling);
    return std::make_unique<HaloKernel<float>>(stream, problem, tiling);
  }
};

}  // namespace
}  // namespace halo

std::unique_ptr<KernelFamily> make_halo(const Hardware& hardware) { return std::make_unique<halo::Halo>(hardware); }

}  // namespace fkq::cuda
