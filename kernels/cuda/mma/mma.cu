// The mma family: ranks the kernel's tilings by a model, and launches one.
#include "kernels/cuda/common/families.h"
#include "kernels/cuda/mma/mma_model.cuh"

namespace fkq::cuda {
namespace {

template <class T>
MmaEntry entry_of(const Tiling& tiling, [[maybe_unused]] const Hardware& hardware) {
#ifdef FKQ_HAS_SM90A
  if (hardware.is_hopper) return mma_entry<T, Path::hopper>(tiling.tile_number, tiling.casting.feed);
#endif
  return mma_entry<T, Path::portable>(tiling.tile_number, tiling.casting.feed);
}

class MmaKernel final : public Kernel {
 public:
  MmaKernel(CudaStream& stream, Problem problem, const Tiling& tiling, std::int64_t prefetch_bytes)
      : problem_(std::move(problem)), tiling_(tiling), prefetch_bytes_(prefetch_bytes) {
    const bool is_fp16 = problem_.out.dtype == DType::fp16;
    entry_ = (is_fp16 ? entry_of<__half> : entry_of<__nv_bfloat16>)(tiling, stream.hardware());
    finish_entry_ = is_fp16 ? mma_finish_entry<__half>() : mma_finish_entry<__nv_bfloat16>();
    stream.allow_all_shared_memory(entry_);
  }

  [[nodiscard]] std::int64_t workspace_bytes() const override { return tiling_.partial_bytes; }

  void launch(Stream& stream, const Arguments& arguments) const override {
    MmaParameters p = tiling_.casting.parameters;
    p.filters = arguments.inputs[tiling_.casting.filters];
    p.pixels = arguments.inputs[1 - tiling_.casting.filters];
    p.addend = arguments.addend();
    p.out = arguments.outputs[0];
    p.partials = tiling_.partial_bytes > 0 ? static_cast<float4*>(arguments.workspace) : nullptr;
    p.bias = {problem_, arguments};
    p.scale = {problem_, arguments};
    p.epilogue = {problem_.activation, arguments.scalars};
    p.prefetch = {problem_, arguments, prefetch_bytes_};
    CudaStream::from(stream).launch(entry_, tiling_.grid, p);
    if (p.partials == nullptr) return;
    const dim3 blocks(tiling_.grid.blocks.x, p.batches, p.tile.group_filters());
    CudaStream::from(stream).launch(finish_entry_, {blocks, kMmaThreads, kMmaThreads * sizeof(float4)}, p);
  }

 private:
  Problem problem_;
  Tiling tiling_;
  std::int64_t prefetch_bytes_;
  MmaEntry entry_;
  MmaEntry finish_entry_;
};

class Mma final : public KernelFamily {
 public:
  explicit Mma(const Hardware& hardware) : hardware_(hardware) {}

  [[nodiscard]] FamilyInfo info() const override {
    return {"mma", 1, "fused 16-bit convolutions in either layout, and skinny or misaligned GEMMs"};
  }

  [[nodiscard]] std::optional<double> estimate_us(const Problem& problem, const Rates& rates) const override {
    const auto tilings = ranked_tilings(problem);
    if (tilings.empty()) return std::nullopt;
    // The model counts Hopper's cycles, and other cards' matrix units may be several times slower.
    constexpr double kPortableShare = 0.6;
    const double least_us = hardware_.is_hopper ? 0 : arithmetic_us(problem, rates) / kPortableShare;
    constexpr double kLaunchesOfGemm = 1.1;
    constexpr double kLaunchesOfConv = 0.9;
    const double launch_us = (problem.op == Op::gemm ? kLaunchesOfGemm : kLaunchesOfConv) * rates.launch_us;
    // The model does not know that a group reads only a part of each pixel's channels.
    constexpr double kSlowdownOfGroups = 1.4;
    const double model_us = tilings.front().estimate_us * (problem.groups > 1 ? kSlowdownOfGroups : 1);
    return std::hypot(std::max(model_us, least_us), memory_us(problem, rates)) + throttling_us(problem, rates) +
           launch_us;
  }

  [[nodiscard]] std::vector<Settings> propose(Stream& /*stream*/, const Problem& problem, Tune effort) const override {
    const auto tilings = ranked_tilings(problem);
    std::vector<Settings> proposals(effort == Tune::exhaustive ? tilings.size()
                                                               : std::min<std::size_t>(tilings.size(), 32));
    std::ranges::transform(std::span(tilings).first(proposals.size()), proposals.begin(), &Tiling::settings);
    return proposals;
  }

  /// How much to prefetch depends on what else the cache holds, which only a measurement tells.
  [[nodiscard]] std::vector<Settings> vary(Stream& /*stream*/, const Problem& problem, const Settings& good,
                                           Tune /*effort*/) const override {
    if (setting_or(good, "prefetch", -1) >= 0 || problem.bytes() < Prefetch::kUsualBytes / 2) return {};
    std::vector<Settings> neighbours;
    for (const int mebibytes : {0, 2, 24}) neighbours.emplace_back(good).push_back({"prefetch", mebibytes});
    return neighbours;
  }

  [[nodiscard]] std::unique_ptr<Kernel> build(Stream& stream, const Problem& problem,
                                              const KernelSpec& spec) const override {
    Settings shape = spec.settings;
    std::erase_if(shape, [](const Setting& setting) { return setting.name == "prefetch"; });
    const std::int64_t mebibytes =
        std::clamp<std::int64_t>(setting_or(spec.settings, "prefetch", Prefetch::kUsualBytes >> 20), 0, 64);
    for (const Tiling& tiling : ranked_tilings(problem)) {
      if (tiling.settings() == shape)
        return std::make_unique<MmaKernel>(CudaStream::from(stream), problem, tiling, mebibytes << 20);
    }
    decline("mma has no such tiling for this problem");
  }

 private:
  void add_tilings(const Casting& casting, std::size_t tile, std::vector<Tiling>& tilings) const {
    const int rounds = ceil_div(casting.parameters.windows.terms, kRoundTerms);
    int previous = 0;
    for (const int wanted : {1, 2, 3, 4, 6, 8, 16, 32, 64, 128, 256}) {
      // So many that none is left without terms.
      const int splits = ceil_div(rounds, ceil_div(rounds, wanted));
      if (splits == std::exchange(previous, splits)) continue;
      for (int resident = 1; resident <= kTileShapes[tile].most_blocks(casting.feed); ++resident) {
        auto tiling = lay_out(casting, tile, splits, resident, hardware_);
        if (!tiling) continue;
        tiling->estimate_us = model_us(*tiling, hardware_);
        tilings.push_back(*tiling);
      }
    }
  }

  [[nodiscard]] std::vector<Tiling> ranked_tilings(const Problem& problem) const {
    std::vector<Tiling> tilings;
    for (const Casting& casting : castings_of(problem)) {
      for (std::size_t tile = 0; tile < kTileShapes.size(); ++tile) add_tilings(casting, tile, tilings);
    }
    std::ranges::stable_sort(tilings, {}, &Tiling::estimate_us);
    return tilings;
  }

  Hardware hardware_;
};

}  // namespace

std::unique_ptr<KernelFamily> make_mma(const Hardware& hardware) { return std::make_unique<Mma>(hardware); }

}  // namespace fkq::cuda
