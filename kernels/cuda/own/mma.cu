// The mma family: ranks the kernel's tilings by a rough model, and launches one.
#include "kernels/cuda/families.h"
#include "kernels/cuda/own/mma_casting.cuh"

namespace fkq::cuda {
namespace {

constexpr int kMostTableBytes = 40 << 10;
/// Above this many outputs, the second kernel of a wide split costs more than the split gains.
constexpr std::int64_t kMostFinishedOutputs = 1 << 15;

struct Tiling {
  Casting casting;
  std::size_t tile_number = 0;
  Grid grid;
  bool uses_partials = false;
  double estimate_us = 0;

  [[nodiscard]] const TileShape& tile() const { return kTileShapes[tile_number]; }

  [[nodiscard]] Settings settings() const {
    Settings settings = {{"filters", tile().filters}, {"pixels", tile().pixels}};
    if (casting.parameters.splits > 1) settings.push_back({"split_k", casting.parameters.splits});
    if (casting.filters == kA) settings.push_back({"swap", 1});
    return settings;
  }
};

/// Nothing if it does not fit the device, or if some split would have no terms.
std::optional<Tiling> lay_out(const Casting& casting, std::size_t tile_number, int splits, const Hardware& hardware) {
  Tiling tiling{casting, tile_number};
  MmaParameters& p = tiling.casting.parameters;
  const TileShape& tile = tiling.tile();
  const int all_rounds = ceil_div(p.windows.terms, kRoundTerms);
  p.splits = splits;
  p.rounds = ceil_div(all_rounds, splits);
  tiling.uses_partials = splits > (hardware.is_hopper_or_later ? kMostClusterBlocks : 1);
  const std::int64_t outputs = std::int64_t{p.batches} * p.filter_count * p.windows.pixels;
  if (ceil_div(all_rounds, p.rounds) != splits || (tiling.uses_partials && outputs > kMostFinishedOutputs))
    return std::nullopt;

  const std::int64_t table_bytes =
      casting.feed == Feed::gather ? std::int64_t{sizeof(Windows::Entry)} * p.rounds * kRoundTerms : 0;
  if (table_bytes > kMostTableBytes) return std::nullopt;
  constexpr int kBiasBytes = kBiasValues * sizeof(float);
  p.filters_at = kBiasBytes + static_cast<int>(table_bytes);
  p.pixels_at = p.filters_at + 2 * std::min(tile.stages(), p.rounds) * tile.filter_values();
  const int shared_bytes =
      std::max(p.pixels_at + 2 * std::min(tile.pixel_stages(casting.feed), p.rounds) * tile.pixel_values(casting.feed),
               kBiasBytes + tile.sum_values() * int{sizeof(float)});
  if (shared_bytes > hardware.shared_bytes) return std::nullopt;

  const int filter_tiles = ceil_div(p.filter_count, tile.filters);
  const int pixel_tiles = ceil_div(p.windows.pixels, tile.pixels);
  p.filters_vary_fastest = p.filter_count <= p.windows.pixels;
  p.fast_tiles = Divisor(p.filters_vary_fastest ? filter_tiles : pixel_tiles);
  tiling.grid = {dim3(filter_tiles * pixel_tiles, p.batches, splits), tile.threads(), shared_bytes,
                 tiling.uses_partials ? 1 : splits};
  return tiling;
}

/// A multiprocessor is bound either by the sum of its blocks' work or by one block's chain of waits. In cycles.
double model_cycles(const Tiling& tiling, const Hardware& hardware) {
  const MmaParameters& p = tiling.casting.parameters;
  const TileShape& tile = tiling.tile();
  const Feed feed = tiling.casting.feed;
  const double fill =
      std::min(1.0, round_up(p.windows.terms, 16) / static_cast<double>(p.rounds * p.splits * kRoundTerms));
  const double fragments = tile.filters * tile.pixel_warps + tile.pixels * tile.filter_warps;
  double staging = tile.filters * (p.filters_aligned ? 1 : 8) + tile.pixels;
  if (feed == Feed::gather) staging += 5.0 * tile.pixels * fill;
  if (feed == Feed::pixels) staging += 2.0 * tile.pixels * (8 / p.pixels_per_copy - 1);
  const double loading = 3.5 * fill * (std::min(tile.filters, p.filter_count) + tile.pixels);
  const double round = std::max(fragments * fill + staging, loading);
  const double finishing =
      tile.filters * tile.pixels * (p.out_width == 8 ? 0.07 : 0.3 / p.out_width + 0.07) * (p.splits > 1 ? 1.5 : 1);

  const double blocks = static_cast<double>(tiling.grid.blocks.x) * p.batches * p.splits;
  const double per_unit = std::ceil(blocks / hardware.multiprocessors);
  const int resident = std::clamp(hardware.shared_bytes / tiling.grid.shared_bytes, 1, 640 / tile.threads());
  const double waiting = feed == Feed::gather || !p.filters_aligned ? 500 : 150;
  const double chain = p.rounds * (round + waiting) + finishing + 1500 + (p.splits > 1 ? 1000 : 0);
  const double busy = per_unit * (p.rounds * round + finishing + 150);
  return std::hypot(busy, std::ceil(per_unit / resident) * chain) / 1.2 + (tiling.uses_partials ? 3000 : 0);
}

class MmaKernel final : public Kernel {
 public:
  MmaKernel(CudaStream& stream, Problem problem, const Tiling& tiling, std::int64_t prefetch_bytes)
      : problem_(std::move(problem)), tiling_(tiling), prefetch_bytes_(prefetch_bytes) {
    const bool is_fp16 = problem_.out.dtype == DType::fp16;
    entry_ = (is_fp16 ? mma_entry<__half> : mma_entry<__nv_bfloat16>)(tiling.tile_number, tiling.casting.feed);
    finish_entry_ = is_fp16 ? mma_finish_entry<__half>() : mma_finish_entry<__nv_bfloat16>();
    stream.allow_all_shared_memory(entry_);
  }

  [[nodiscard]] std::int64_t workspace_bytes() const override {
    return tiling_.uses_partials
               ? product(problem_.out.shape) * tiling_.casting.parameters.splits * std::int64_t{sizeof(float)}
               : 0;
  }

  void launch(Stream& stream, const Arguments& arguments) const override {
    MmaParameters p = tiling_.casting.parameters;
    p.filters = arguments.inputs[tiling_.casting.filters];
    p.pixels = arguments.inputs[1 - tiling_.casting.filters];
    p.addend = arguments.inputs[kAddend];
    p.bias = arguments.inputs[kBias];
    p.out = arguments.outputs[0];
    p.partials = tiling_.uses_partials ? static_cast<float*>(arguments.workspace) : nullptr;
    p.epilogue = {problem_.activation, arguments.scalars};
    p.prefetch = {problem_, arguments, prefetch_bytes_};
    CudaStream::from(stream).launch(entry_, tiling_.grid, p);
    if (!tiling_.uses_partials) return;
    const dim3 blocks(ceil_div(p.filter_count * p.windows.pixels, kFinishThreads / 32), p.batches);
    CudaStream::from(stream).launch(finish_entry_, {blocks, kFinishThreads}, p);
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
    return std::max(tilings.front().estimate_us, 1.25 * memory_us(problem, rates) + 1) + rates.launch_us / 2;
  }

  [[nodiscard]] std::vector<Settings> propose(Stream& /*stream*/, const Problem& problem, Tune effort) const override {
    const auto tilings = ranked_tilings(problem);
    const std::size_t most = effort == Tune::exhaustive ? tilings.size() : 16;
    std::vector<Settings> proposals;
    for (const Tiling& tiling : tilings) {
      if (proposals.size() < most && tiling.estimate_us < 3 * tilings.front().estimate_us)
        proposals.push_back(tiling.settings());
    }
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
  [[nodiscard]] std::vector<Tiling> ranked_tilings(const Problem& problem) const {
    constexpr double kCyclesPerUs = 1700;
    std::vector<Tiling> tilings;
    for (const Casting& casting : castings_of(problem)) {
      const int rounds = ceil_div(casting.parameters.windows.terms, kRoundTerms);
      for (std::size_t tile = 0; tile < kTileShapes.size(); ++tile) {
        int previous = 0;
        for (const int wanted : {1, 2, 3, 4, 6, 8, 16, 32, 64, 128, 256, 512}) {
          const int splits = ceil_div(rounds, ceil_div(rounds, wanted));
          auto tiling =
              splits != std::exchange(previous, splits) ? lay_out(casting, tile, splits, hardware_) : std::nullopt;
          if (!tiling) continue;
          tiling->estimate_us = model_cycles(*tiling, hardware_) / kCyclesPerUs;
          tilings.push_back(*tiling);
        }
      }
    }
    std::ranges::stable_sort(tilings, {}, &Tiling::estimate_us);
    return tilings;
  }

  Hardware hardware_;
};

}  // namespace

std::unique_ptr<KernelFamily> make_mma(const Hardware& hardware) { return std::make_unique<Mma>(hardware); }

}  // namespace fkq::cuda
