// The threads that have the copy engine fill the tma kernel's stages, one for each factor. A small tile's products
// take few cycles, so their loops are kept short.
#pragma once

#include "kernels/cuda/tma/parameters.cuh"

namespace fkq::cuda::tma {

#define FKQ_BOX_COPY(rank, mode) \
  "cp.async.bulk.tensor." #rank "d.shared::cluster.global" mode ".mbarrier::complete_tx::bytes"

/// With a `cluster` of several blocks, each gets the box at that address, and counts its bytes at its own barrier.
FKQ_DEVICE void start_box_copy([[maybe_unused]] unsigned to, [[maybe_unused]] const CUtensorMap& map,
                               [[maybe_unused]] int3 at, [[maybe_unused]] Barrier full, int cluster = 1) {
  if (cluster == 1) {  // NOLINT(bugprone-branch-clone): it does not compare assembly.
    FKQ_HOPPER(FKQ_BOX_COPY(3, "") " [%0], [%1, {%2, %3, %4}], [%5];" ::"r"(to), "l"(&map), "r"(at.x), "r"(at.y),
               "r"(at.z), "r"(full.address) : "memory");
  } else {
    FKQ_HOPPER(FKQ_BOX_COPY(3, "") ".multicast::cluster [%0], [%1, {%2, %3, %4}], [%5], %6;" ::"r"(to), "l"(&map),
               "r"(at.x), "r"(at.y), "r"(at.z), "r"(full.address),
               "h"(static_cast<std::uint16_t>((1 << cluster) - 1)) : "memory");
  }
}

/// The windows of a tile's pixels, one tap at a time.
class WindowLoader {
 public:
  FKQ_DEVICE WindowLoader(const Parameters& p, int first_pixel) : p_(p), image_(first_pixel) {
    FKQ_UNROLL
    for (int axis = 0; axis < kSpatialRank; ++axis) {
      const WindowAxis& along = p.windows[axis];
      corner_[axis] = along.out_size.take(image_) * along.step - along.padding;
    }
  }

  template <int kSpatialAxes>
  FKQ_DEVICE void start_copy([[maybe_unused]] unsigned to, [[maybe_unused]] const CUtensorMap& map,
                             [[maybe_unused]] int channel, [[maybe_unused]] Barrier full) const {
    if constexpr (kSpatialAxes == kSpatialRank) {  // NOLINT(bugprone-branch-clone)
      FKQ_HOPPER(FKQ_BOX_COPY(5, ".im2col") " [%0], [%1, {%2, %3, %4, %5, %6}], [%7], {%8, %9, %10};" ::"r"(to),
                 "l"(&map), "r"(channel), "r"(corner_[0]), "r"(corner_[1]), "r"(corner_[2]), "r"(image_),
                 "r"(full.address), "h"(offset(0)), "h"(offset(1)), "h"(offset(2)) : "memory");
    } else {
      FKQ_HOPPER(FKQ_BOX_COPY(4, ".im2col") " [%0], [%1, {%2, %3, %4, %5}], [%6], {%7, %8};" ::"r"(to), "l"(&map),
                 "r"(channel), "r"(corner_[0]), "r"(corner_[1]), "r"(image_), "r"(full.address), "h"(offset(0)),
                 "h"(offset(1)) : "memory");
    }
  }

  FKQ_DEVICE void next_tap() {
    FKQ_UNROLL
    for (int axis = 0; axis < kSpatialRank; ++axis) {
      if (++tap_[axis] < p_.windows[axis].taps) return;
      tap_[axis] = 0;
    }
  }

 private:
  [[nodiscard]] FKQ_DEVICE std::uint16_t offset(int axis) const {
    return static_cast<std::uint16_t>(tap_[axis] * p_.windows[axis].dilation);
  }

  const Parameters& p_;
  int image_;
  int corner_[kSpatialRank];
  int tap_[kSpatialRank] = {};
};

enum class Side : std::uint8_t { left, right };

/// Loads one factor's part of each stage.
template <class T, int kColumns, Form kForm, Side kSide>
class FactorLoader {
 public:
  FKQ_DEVICE explicit FactorLoader(const Parameters& p) : p_(p), map_(kIsRight ? p.right : p.left) {}

  FKQ_DEVICE void run() {
    FKQ_HOPPER("prefetch.tensormap [%0];" ::"l"(&map_) : "memory");
    await_inputs();
    const int tiles = p_.schedule.count();
#pragma unroll 1
    for (int number = static_cast<int>(blockIdx.x); number < tiles; number += static_cast<int>(gridDim.x))
      load_tile(p_.schedule.tile(number));
  }

 private:
  static constexpr bool kIsRight = kSide == Side::right;
  static constexpr bool kHasPanels = kIsRight ? kForm != Form::along_k : kForm == Form::scattered_channels_first;
  static constexpr int kTileTerms = kRowBytes / sizeof(T);

  /// Calls `start_copy` with a place in a free stage, the k and the stage's barrier, for each k-tile of one tap.
  template <class Copy>
  FKQ_DEVICE void fill_stages(const Tile& tile, Copy start_copy) {
    const int depth = p_.inner_tiles * kTileTerms;
    // Rows past the last group must sum to zero. They read beyond k, where the copy engine gives zeros.
    const int first_k = p_.is_past_groups(tile) ? depth : 0;
#pragma unroll 1
    for (int k = first_k; k < first_k + depth; k += kTileTerms) {
      ring_.await_empty();
      ring_.full().arrive_expecting(kIsRight ? kColumns * kRowBytes : p_.left_bytes);
      start_copy(stage_address(p_, ring_.stage()) + (kIsRight ? p_.left_bytes : 0), k, ring_.full());
      ring_.advance(p_.stages);
    }
  }

  [[nodiscard]] FKQ_DEVICE int batch_of(const Tile& tile) const {
    return tile.batch * (kIsRight ? p_.right_batch_step : p_.left_batch_step);
  }
  [[nodiscard]] FKQ_DEVICE int cluster() const { return kIsRight ? p_.schedule.cluster : 1; }
  /// Which half of a shared tile this block loads.
  static FKQ_DEVICE int half() { return kIsRight ? static_cast<int>(blockIdx.z) : 0; }
  static FKQ_DEVICE int start_of(const Tile& tile) { return kIsRight ? tile.column : tile.row; }

  FKQ_DEVICE void load_tile(const Tile& tile) {
    if constexpr (kHasPanels) {
      load_panels(tile);
    } else if (kForm != Form::along_k || p_.spatial_axes == 0 || p_.has_windows_on_right != kIsRight) {
      load_boxes(tile);
    } else if (p_.spatial_axes == kSpatialRank) {
      load_windows<kSpatialRank>(tile);
    } else {
      load_windows<2>(tile);
    }
  }

  FKQ_DEVICE void load_panels(const Tile& tile) {
    const int first_term = half() * kPanelColumns / 2;
    const int width = kIsRight ? kColumns : p_.schedule.rows;
    fill_stages(tile, [&](unsigned to, int k, Barrier full) {
      for (int first = 0; first < width; first += kPanelColumns) {
        start_box_copy(to + (first + first_term) * kRowBytes, map_,
                       {start_of(tile) + first, k + first_term, batch_of(tile)}, full, cluster());
      }
    });
  }

  FKQ_DEVICE void load_boxes(const Tile& tile) {
    const int first = half() * kColumns / 2;
    const int start = start_of(tile) + first;
    int2 at = kIsRight ? int2{batch_of(tile), start} : int2{start, batch_of(tile)};
    if (p_.spatial_axes > 0) at = {0, batch_of(tile) + start};
#pragma unroll 1
    for (int tap = 0; tap * p_.inner_tiles < p_.k_tiles; ++tap) {
      fill_stages(tile, [&](unsigned to, int k, Barrier full) {
        start_box_copy(to + first * kRowBytes, map_, {k, at.x + tap, at.y}, full, cluster());
      });
    }
  }

  template <int kSpatialAxes>
  FKQ_DEVICE void load_windows(const Tile& tile) {
    WindowLoader windows(p_, start_of(tile));
#pragma unroll 1
    for (int tap = 0; tap * p_.inner_tiles < p_.k_tiles; ++tap, windows.next_tap()) {
      fill_stages(tile, [&](unsigned to, int k, Barrier full) {
        windows.start_copy<kSpatialAxes>(to, map_, batch_of(tile) + k, full);
      });
    }
  }

  const Parameters& p_;
  const CUtensorMap& map_;
  Ring ring_;
};

}  // namespace fkq::cuda::tma
