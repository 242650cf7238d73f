// The one thread that has the copy engine fill the tma kernel's stages.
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

  FKQ_DEVICE void start_copy([[maybe_unused]] unsigned to, [[maybe_unused]] int channel,
                             [[maybe_unused]] Barrier full) const {
    if (p_.spatial_axes == kSpatialRank) {  // NOLINT(bugprone-branch-clone)
      FKQ_HOPPER(FKQ_BOX_COPY(5, ".im2col") " [%0], [%1, {%2, %3, %4, %5, %6}], [%7], {%8, %9, %10};" ::"r"(to),
                 "l"(&p_.left), "r"(channel), "r"(corner_[0]), "r"(corner_[1]), "r"(corner_[2]), "r"(image_),
                 "r"(full.address), "h"(offset(0)), "h"(offset(1)), "h"(offset(2)) : "memory");
    } else {
      FKQ_HOPPER(FKQ_BOX_COPY(4, ".im2col") " [%0], [%1, {%2, %3, %4, %5}], [%6], {%7, %8};" ::"r"(to), "l"(&p_.left),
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

template <int kColumns, Form kForm>
FKQ_DEVICE void start_right_copy(const Parameters& p, unsigned to, const Tile& tile, int tap, int k, Barrier full) {
  const int cluster = p.schedule.cluster;
  const int rank = static_cast<int>(blockIdx.z);
  const int batch = tile.batch * p.right_batch_step;
  if constexpr (kForm != Form::along_k) {
    const int first_term = rank * kPanelColumns / 2;
    FKQ_UNROLL
    for (int panel = 0; panel < kColumns / kPanelColumns; ++panel) {
      start_box_copy(to + panel * kPanelBytes + first_term * kRowBytes, p.right,
                     {tile.column + panel * kPanelColumns, k + first_term, batch}, full, cluster);
    }
  } else {
    const int first_column = rank * kColumns / 2;
    const int column = tile.column + first_column;
    const int3 at = p.spatial_axes > 0 ? int3{k, tap, batch + column} : int3{k, batch, column};
    start_box_copy(to + first_column * kRowBytes, p.right, at, full, cluster);
  }
}

template <class T, int kColumns, Form kForm>
FKQ_DEVICE void produce(const Parameters& p) {
  constexpr int kTileTerms = kRowBytes / sizeof(T);
  const int depth = p.inner_tiles * kTileTerms;
  Ring ring;
  FKQ_HOPPER("prefetch.tensormap [%0]; prefetch.tensormap [%1];" ::"l"(&p.left), "l"(&p.right) : "memory");
  await_inputs();
  const int tiles = p.schedule.count();
#pragma unroll 1
  for (int number = static_cast<int>(blockIdx.x); number < tiles; number += static_cast<int>(gridDim.x)) {
    const Tile tile = p.schedule.tile(number);
    const int batch = tile.batch * p.left_batch_step;
    // Rows past the last group must sum to zero. They read beyond k, where the copy engine gives zeros.
    const int first_k = p.is_past_groups(tile) ? depth : 0;
    WindowLoader windows(p, tile.row);
#pragma unroll 1
    for (int tap = 0; tap * p.inner_tiles < p.k_tiles; ++tap, windows.next_tap()) {
#pragma unroll 1
      for (int k = first_k; k < first_k + depth; k += kTileTerms) {
        const unsigned stage = stage_address(p, ring.stage());
        ring.await_empty();
        ring.full().arrive_expecting(p.stage_bytes);
        if constexpr (kForm == Form::scattered_channels_first) {
          for (int row = 0; row < p.schedule.rows; row += kPanelColumns)
            start_box_copy(stage + row * kRowBytes, p.left, {tile.row + row, k, batch}, ring.full());
        } else if (p.spatial_axes > 0) {
          windows.start_copy(stage, batch + k, ring.full());
        } else {
          start_box_copy(stage, p.left, {k, tile.row, batch}, ring.full());
        }
        start_right_copy<kColumns, kForm>(p, stage + p.left_bytes, tile, tap, k, ring.full());
        ring.advance(p.stages);
      }
    }
  }
}

}  // namespace fkq::cuda::tma
