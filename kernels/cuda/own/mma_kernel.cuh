// The mma kernel's main loop. Include it only to instantiate `mma_entry`.
#pragma once

#include <utility>

#include "kernels/cuda/own/mma_epilogue.cuh"

namespace fkq::cuda {

/// One warp's part of a tile of sums, in the registers of the matrix units.
template <class T, TileShape kTile, Feed kFeed>
class WarpSums {
 public:
  /// Adds the first `count` terms of a round.
  FKQ_DEVICE void multiply(const Bits* filters, const Bits* pixels, int count) {
    constexpr bool kTransposed = kFeed == Feed::pixels;
    constexpr int kPixelStep = kTransposed ? 1 : kRowPitch;
    constexpr int kTermStep = kTransposed ? kTile.pixels + kRowPadding : 1;
    const int lane = thread_number() % 32;
    filters += (first_filter() + lane % 16) * kRowPitch + lane / 16 * 8;
    pixels += (first_pixel() + lane / 16 * 8) * kPixelStep + lane / 8 % 2 * 8 * kTermStep +
              lane % 8 * (kTransposed ? kTermStep : kPixelStep);
    const auto step = [&](int term) {
      unsigned a[kRows][4];
      unsigned b[kColumns / 2][4];
      FKQ_UNROLL
      for (int row = 0; row < kRows; ++row) load_matrices<false>(a[row], filters + row * 16 * kRowPitch + term);
      FKQ_UNROLL
      for (int pair = 0; pair < kColumns / 2; ++pair)
        load_matrices<kTransposed>(b[pair], pixels + pair * 16 * kPixelStep + term * kTermStep);
      FKQ_UNROLL
      for (int row = 0; row < kRows; ++row) {
        FKQ_UNROLL
        for (int column = 0; column < kColumns; ++column) {
          multiply_add<T>(sums_[row][column], a[row], b[column / 2][column % 2 * 2], b[column / 2][column % 2 * 2 + 1]);
        }
      }
    };
    if (count >= kRoundTerms) {
      FKQ_UNROLL
      for (int term = 0; term < kRoundTerms; term += 16) step(term);
    } else {
#pragma unroll 1
      for (int term = 0; term < count; term += 16) step(term);
    }
  }

  /// Calls `visit(filter, pixel, sum, sum of the next pixel)` for this thread's sums, by place in the tile.
  template <class Visit>
  FKQ_DEVICE void for_each_pair(Visit visit) const {
    const int filter = first_filter() + thread_number() % 32 / 4;
    const int pixel = first_pixel() + thread_number() % 4 * 2;
    FKQ_UNROLL
    for (int half = 0; half < 2 * kRows; ++half) {
      FKQ_UNROLL
      for (int column = 0; column < kColumns; ++column) {
        visit(filter + half * 8, pixel + column * 8, sums_[half / 2][column][half % 2 * 2],
              sums_[half / 2][column][half % 2 * 2 + 1]);
      }
    }
  }

 private:
  static constexpr int kRows = kTile.filters / kTile.filter_warps / 16;
  static constexpr int kColumns = kTile.pixels / kTile.pixel_warps / 8;

  static FKQ_DEVICE int first_filter() { return thread_number() / 32 / kTile.pixel_warps * kRows * 16; }
  static FKQ_DEVICE int first_pixel() { return thread_number() / 32 % kTile.pixel_warps * kColumns * 8; }

  float sums_[kRows][kColumns][4] = {};
};

template <class T, TileShape kTile, Feed kFeed>
FKQ_DEVICE void finish(const MmaParameters& p, const TilePlace& place, const WarpSums<T, kTile, kFeed>& warp) {
  if (p.partials != nullptr) {
    warp.for_each_pair([&](int filter, int pixel, float first, float second) {
      filter += place.filter;
      pixel += place.pixel;
      if (filter >= p.filter_count || pixel >= p.windows.pixels) return;
      float* const partial = partial_at(p, static_cast<int>(blockIdx.z), place.batch, filter, pixel);
      partial[0] = first;
      if (pixel + 1 < p.windows.pixels) partial[1] = second;
    });
    return;
  }

  const auto* const bias = reinterpret_cast<const float*>(shared_memory());
  auto* const sums = reinterpret_cast<float*>(shared_memory()) + kBiasValues;
  constexpr int kPixelsPitch = kTile.pixels + 8;
  constexpr int kFiltersPitch = kTile.filters + 4;
  SumTile tile{sums, bias, std::countr_zero<unsigned>(kTile.pixels), kPixelsPitch, kTile.filters};
  __syncthreads();
  if (p.out_runs_along_pixels) {
    warp.for_each_pair([&](int filter, int pixel, float first, float second) {
      store_vector<2>(sums + filter * kPixelsPitch + pixel, {first, second});
    });
  } else {
    tile = {sums, bias, std::countr_zero<unsigned>(kTile.filters), kFiltersPitch, kTile.pixels};
    warp.for_each_pair([&](int filter, int pixel, float first, float second) {
      sums[pixel * kFiltersPitch + filter] = first;
      sums[(pixel + 1) * kFiltersPitch + filter] = second;
    });
  }
  p.splits > 1 ? sync_cluster() : __syncthreads();
  if (p.out_width == 8) {
    finish_tile<T, 8, kTile.threads()>(p, place, tile);
  } else if (p.out_width == 2) {
    finish_tile<T, 2, kTile.threads()>(p, place, tile);
  } else {
    finish_tile<T, 1, kTile.threads()>(p, place, tile);
  }
  // A block's shared memory goes when it ends, so none may end while another still reads there.
  if (p.splits > 1) {
    __syncwarp();
    sync_cluster();
  }
}

/// The grid is tiles by batches by splits.
template <class T, std::size_t kTileNumber, Feed kFeed>
__global__ void __launch_bounds__(kTileShapes[kTileNumber].threads(), 512 / kTileShapes[kTileNumber].threads())
    multiply_tiles(const __grid_constant__ MmaParameters p) {
  constexpr TileShape kTile = kTileShapes[kTileNumber];
  constexpr int kThreads = kTile.threads();
  constexpr int kStages = kTile.stages();
  constexpr bool kGathers = kFeed == Feed::gather;
  p.prefetch.start();

  int slow = static_cast<int>(blockIdx.x);
  const int fast = p.fast_tiles.take(slow);
  const TilePlace place{static_cast<int>(blockIdx.y), (p.filters_vary_fastest ? fast : slow) * kTile.filters,
                        (p.filters_vary_fastest ? slow : fast) * kTile.pixels};
  const int first_term = static_cast<int>(blockIdx.z) * p.rounds * kRoundTerms;
  const int terms = std::min(p.windows.terms - first_term, p.rounds * kRoundTerms);
  const int rounds = ceil_div(terms, kRoundTerms);
  auto* const bias = reinterpret_cast<float*>(shared_memory());
  auto* const table = reinterpret_cast<Windows::Entry*>(bias + kBiasValues);
  const auto filter_tile = [&](int round) {
    return reinterpret_cast<Bits*>(shared_memory() + p.filters_at) +
           static_cast<unsigned>(round) % kStages * kTile.filter_values();
  };
  const auto pixel_tile = [&](int round) {
    return reinterpret_cast<Bits*>(shared_memory() + p.pixels_at) +
           static_cast<unsigned>(round) % kTile.pixel_stages(kFeed) * kTile.pixel_values(kFeed);
  };

  const FilterFeed<kTile.filters, kThreads> filters(p, place.batch, place.filter);
  PixelFeed<kFeed, kTile.pixels, kThreads> pixels(
      p, static_cast<const Bits*>(p.pixels) + place.batch * p.pixel_batch_stride, place.pixel);
  const auto start_round = [&](int round) {
    if (round < rounds) {
      filters.start(p, first_term + round * kRoundTerms, filter_tile(round));
      if constexpr (!kGathers) pixels.start(p, first_term + round * kRoundTerms, pixel_tile(round));
    }
    commit_copies();
  };
  const auto fetch_round = [&](int round) {
    if constexpr (kGathers) pixels.fetch(table + round * kRoundTerms, round_up(terms, 16) - round * kRoundTerms);
  };
  if constexpr (kGathers) {
    for (int term = thread_number(); term < round_up(terms, 16); term += kThreads)
      table[term] = p.windows.entry(first_term + term);
    __syncthreads();
  }

  await_inputs();
  const int bias_place = thread_number() % std::max(kTile.filters, kTile.pixels);
  const float my_bias = bias_at<T>(p, place.batch, place.filter + (p.bias_follows_pixels ? 0 : bias_place),
                                   place.pixel + (p.bias_follows_pixels ? bias_place : 0));
  fetch_round(0);
#pragma unroll 1
  for (int round = 0; round < kStages - 1; ++round) start_round(round);

  WarpSums<T, kTile, kFeed> warp;
#pragma unroll 1
  for (int round = 0; round < rounds; ++round) {
    // Once our last loads are under way, the next kernel's prefetch keeps the memory busy.
    if (round == std::max(rounds - kStages, 0)) admit_next_kernel();
    if constexpr (kGathers) pixels.deposit(pixel_tile(round));
    await_copies<kStages - 2>();
    __syncthreads();
    if (round + 1 < rounds) fetch_round(round + 1);
    start_round(round + kStages - 1);
    warp.multiply(filter_tile(round), pixel_tile(round), terms - round * kRoundTerms);
  }
  if (thread_number() == bias_place) bias[bias_place] = my_bias;
  finish(p, place, warp);
}

template <class T>
MmaEntry mma_entry(std::size_t tile, Feed feed) {
  const auto entries = []<std::size_t... kNumbers>(std::index_sequence<kNumbers...>) {
    return std::array{std::array<MmaEntry, 3>{multiply_tiles<T, kNumbers, Feed::terms>,
                                              multiply_tiles<T, kNumbers, Feed::pixels>,
                                              multiply_tiles<T, kNumbers, Feed::gather>}...};
  }(std::make_index_sequence<kTileShapes.size()>());
  return entries.at(tile).at(static_cast<std::size_t>(feed));
}

template <class T>
MmaEntry mma_finish_entry() {
  return finish_partials<T>;
}

}  // namespace fkq::cuda
