// Laying the mma kernel's work out over blocks and shared memory.
#pragma once

#include "kernels/cuda/common/cuda_stream.h"
#include "kernels/cuda/common/wgmma.cuh"
#include "kernels/cuda/mma/mma_casting.cuh"

namespace fkq::cuda {

struct Tiling {
  Casting casting;
  std::size_t tile_number = 0;
  /// How many blocks are to share a multiprocessor.
  int resident = 1;
  Grid grid;
  std::int64_t partial_bytes = 0;
  double estimate_us = 0;

  [[nodiscard]] Settings settings() const {
    const MmaParameters& p = casting.parameters;
    Settings settings = {{"pixels", p.tile.pixels}, {"filters", p.tile.filters}, {"blocks", resident}};
    if (p.splits.value > 1) settings.push_back({"split_k", p.splits.value});
    if (casting.filters == kA) settings.push_back({"swap", 1});
    return settings;
  }
};

/// Places everything for `p.stages` and `p.filters_stay`, and returns the bytes that this takes.
inline int place_in_shared_memory(MmaParameters& p, Feed feed, bool uses_partials, bool shares_pixel_buffer) {
  const TileShape& tile = p.tile;
  const int tiles = ceil_div(p.pixel_tiles, p.lanes.value);
  const auto buffers = [&](int most) {
    return static_cast<int>(std::min<std::int64_t>(most, std::int64_t{tiles} * p.rounds));
  };
  p.pixels_at = (p.filters_stay ? p.rounds : buffers(p.stages)) * tile.filters * kRowBytes;
  const int gather_buffers = shares_pixel_buffer ? 1 : 2;
  int end = p.pixels_at + buffers(feed == Feed::gather ? gather_buffers : p.stages) * tile.pixels * kRowBytes;
  p.outputs_at = tiles == 1 && !p.finishes_in_patches ? 0 : end;
  if (shares_pixel_buffer) p.outputs_at = p.pixels_at;
  if (!p.finishes_in_patches) {
    const int lines = p.out_runs_along_pixels ? tile.filters : tile.pixels;
    end = std::max(end, p.outputs_at + 2 * (tile.pixels * tile.filters + lines * kLinePadding));
  } else if (!uses_partials) {
    end += round_up(tile.group_filters(), p.splits.value) * 32 * int{sizeof(float4)};
  }
  p.bias_at = end;
  p.scale_at = p.bias_at + tile.filters * int{sizeof(float)};
  p.table_at = p.scale_at + (p.has_scale ? tile.filters * int{sizeof(float)} : 0);
  return p.table_at + (feed == Feed::gather ? p.rounds * kRoundTerms * int{sizeof(Windows::Term)} : 0);
}

/// Nothing if it does not fit the device, or is the same as with fewer resident blocks.
inline std::optional<Tiling> lay_out(const Casting& casting, std::size_t tile_number, int splits, int resident,
                                     const Hardware& hardware) {
  constexpr std::int64_t kMostPartialBytes = std::int64_t{16} << 20;
  constexpr int kMostRounds = 1 << 12;
  constexpr int kReservedBytes = 1024;
  Tiling tiling{casting, tile_number, resident};
  MmaParameters& p = tiling.casting.parameters;
  p.tile = kTileShapes[tile_number];
  p.splits = Divisor(splits);
  if (splits > 1) p.finishes_in_patches = true;
  p.rounds = ceil_div(ceil_div(p.windows.terms, kRoundTerms), splits);
  p.filter_tiles = Divisor(ceil_div(p.filter_count, p.tile.filters));
  p.pixel_tiles = ceil_div(p.windows.pixels, p.tile.pixels);
  const std::int64_t columns = std::int64_t{p.filter_tiles.value} * p.batches * splits;
  if (p.rounds > kMostRounds || columns * p.pixel_tiles <= std::int64_t{resident - 1} * hardware.multiprocessors / 2)
    return std::nullopt;
  p.lanes = Divisor(p.finishes_in_patches
                        ? p.pixel_tiles
                        : std::clamp<std::int64_t>(resident * hardware.multiprocessors / columns, 1, p.pixel_tiles));
  if (splits > (hardware.is_hopper ? kMostClusterBlocks : 1))
    tiling.partial_bytes = columns * p.pixel_tiles * p.tile.pixels * p.tile.filters * std::int64_t{sizeof(float)};
  if (tiling.partial_bytes > kMostPartialBytes) return std::nullopt;

  // Enough stages matter more than filters that stay, which matter more than further stages.
  const int room = (hardware.shared_bytes + kReservedBytes) / resident - kReservedBytes;
  struct Preference {
    bool stays;
    int least_stages;
    bool shares_pixel_buffer = false;
  };
  constexpr Preference kPreferences[] = {{true, 3}, {true, 3, true}, {false, 3}, {true, 2}, {false, 2}};
  // `wgmma` reads one buffer while the next is filled.
  const bool may_share = !hardware.is_hopper && casting.feed == Feed::gather && !p.finishes_in_patches;
  for (const auto& [stays, least_stages, shares] : kPreferences) {
    if (shares && !may_share) continue;
    p.filters_stay = stays;
    const int most_stages = std::min(p.lanes.value < p.pixel_tiles ? kMostStages : p.rounds + 1, kMostStages);
    for (p.stages = most_stages; p.stages >= least_stages && (!stays || p.lanes.value < p.pixel_tiles); --p.stages) {
      const int bytes = place_in_shared_memory(p, casting.feed, tiling.partial_bytes > 0, shares);
      if (bytes > room) continue;
      tiling.grid = {dim3(p.filter_tiles.value * p.lanes.value, p.batches, splits), kMmaThreads, bytes,
                     tiling.partial_bytes > 0 ? 1 : splits};
      return tiling;
    }
  }
  return std::nullopt;
}

}  // namespace fkq::cuda
