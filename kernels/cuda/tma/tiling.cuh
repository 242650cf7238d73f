// Lays the tma kernel's work out over blocks and shared memory.
#pragma once

#include "kernels/cuda/tma/casting.cuh"

namespace fkq::cuda::tma {

/// What a search chooses.
struct Options {
  std::size_t tile_number = 0;
  bool takes_turns = false;
  int cluster = 1;

  [[nodiscard]] const TileShape& tile() const { return kTileShapes.at(tile_number); }
  [[nodiscard]] int rows() const { return tile().rows() * (takes_turns ? 1 : kConsumers); }
  [[nodiscard]] int stage_bytes() const { return (rows() + tile().columns) * kRowBytes; }
  [[nodiscard]] int tiles_down(const Product& product) const {
    return ceil_div(product.parameters.rows, rows() * cluster);
  }
  [[nodiscard]] int tiles_across(const Product& product) const {
    return ceil_div(product.parameters.columns, tile().columns);
  }
  [[nodiscard]] Settings settings() const {
    return {{"rows", rows()}, {"columns", tile().columns}, {"turns", takes_turns ? 1 : 0}, {"cluster", cluster}};
  }
};

inline Schedule schedule_for(const Problem& problem, const Product& product, const Options& options) {
  constexpr int kBandRows = 2048;
  const int cluster_rows = options.rows() * options.cluster;
  const int down = options.tiles_down(product);
  const int across = options.tiles_across(product);
  const int band_height = std::min(down, kBandRows / cluster_rows);
  const int all_down =
      problem.has(kOffsets) ? most_tiles_down(problem, cluster_rows) : product.parameters.batches * down;
  return {.most_tiles = all_down * across,
          .tiles_down = down,
          .tiles_across = across,
          .per_batch = Divisor(down * across),
          .per_band = Divisor(band_height * across),
          .band_height = band_height,
          .cluster = options.cluster,
          .rows = options.rows(),
          .columns = options.tile().columns,
          .all_rows = product.parameters.rows};
}

inline void size_boxes(Product& product, const Options& options) {
  const int columns = options.tile().columns;
  if (product.parameters.has_windows_on_right) {
    product.left.box[2] = options.rows();
    product.right.window_pixels = columns;
    return;
  }
  if (product.parameters.spatial_axes > 0) {
    product.left.window_pixels = options.rows();
  } else if (product.form != Form::scattered_channels_first) {
    product.left.box[1] = options.rows();
  }
  if (product.form != Form::along_k) {
    product.right.box[1] = kPanelColumns / options.cluster;
  } else {
    product.right.box[2] = columns / options.cluster;
  }
}

/// Places what follows the patches in shared memory, with that many for each warp.
inline void place_stages(Parameters& p, int warp_patches, int value_bytes, const Hardware& hardware) {
  constexpr int kSwizzleBytes = 1024;
  p.warp_patches = warp_patches;
  p.scales_at = p.patches_at + kConsumerWarps * warp_patches * patch_bytes(value_bytes);
  p.stages_at = round_up(p.scales_at + Ring::kMostStages * p.scale_bytes, kSwizzleBytes);
  p.stages = std::min((hardware.shared_bytes - p.stages_at) / p.stage_bytes, Ring::kMostStages);
}

/// Completes the product's boxes and parameters.
inline Grid lay_out(const Problem& problem, Product& product, const Options& options, const Hardware& hardware) {
  Parameters& p = product.parameters;
  const TileShape& tile = options.tile();
  size_boxes(product, options);
  p.schedule = schedule_for(problem, product, options);
  p.takes_turns = options.takes_turns;
  p.left_bytes = options.rows() * kRowBytes;
  p.stage_bytes = options.stage_bytes();
  p.affine_at = Ring::kBytes;
  const int table_entries = 2 * kConsumers * tile.affines();
  p.places_at = p.affine_at + table_entries * int{sizeof(float2)};
  p.patches_at = p.places_at + (scatters(product.form) ? table_entries * int{sizeof(int)} : 0);
  p.scale_bytes = problem.block ? (options.rows() + tile.columns / kPanelColumns) * int{sizeof(float)} : 0;
  // Patches for addends get the room that is left once the loads have enough stages.
  const int enough_stages = p.k_tiles > 4 ? 4 : 3;
  for (int patches = problem.has(kAddend) ? kMostWarpPatches : 1; patches > 0; patches /= 2) {
    place_stages(p, patches, size_of(problem.out.dtype), hardware);
    if (p.stages >= enough_stages) break;
  }
  const int clusters = std::min(p.schedule.most_tiles, hardware.multiprocessors / options.cluster);
  const auto used_stages =
      std::min<std::int64_t>(p.stages, std::int64_t{ceil_div(p.schedule.most_tiles, clusters)} * p.k_tiles);
  return {dim3(clusters, 1, options.cluster), kPipelineThreads,
          p.stages_at + static_cast<int>(used_stages) * p.stage_bytes, options.cluster};
}

}  // namespace fkq::cuda::tma
