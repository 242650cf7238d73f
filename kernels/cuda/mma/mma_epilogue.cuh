// How the mma kernel's sums become outputs.
#pragma once

#include "kernels/cuda/mma/mma_feeds.cuh"

namespace fkq::cuda {

struct TilePlace {
  int batch;
  int filter;
  int pixel;
};

/// Where the sums of a warp start within its tile.
FKQ_DEVICE int warp_pixel(const TileShape& tile, int warp) { return warp * 16 & (tile.pixels - 1); }
FKQ_DEVICE int warp_filter(const TileShape& tile, int warp) {
  return tile.pixels == 64 ? warp / 4 * tile.group_filters() : 0;
}

FKQ_DEVICE int out_offset(const MmaParameters& p, int batch, int filter, int pixel) {
  if (!p.out_runs_along_pixels) return batch * p.out_batch_stride + pixel * p.out_pitch + filter;
  const int in_plane = p.plane.take(pixel);
  return batch * p.out_batch_stride + pixel * p.out_image_stride + filter * p.out_pitch + in_plane;
}

/// Whether the activation has to wait until outputs are on their way from shared memory.
FKQ_DEVICE bool activates_late(const MmaParameters& p) { return p.addend != nullptr || !p.epilogue.only_clamps(); }

/// Multiplies a warp's sums by their filters' scales, which the block has put in shared memory.
template <TileShape kTile>
FKQ_DEVICE void scale_sums(const MmaParameters& p, int warp, float* sums) {
  const auto* const scale = reinterpret_cast<const float2*>(shared_memory() + p.scale_at) +
                            warp_filter(kTile, warp) / 2 + thread_number() % 4;
  FKQ_UNROLL
  for (int first = 0; first < kTile.group_filters() / 2; first += 4) {
    const float2 factors = scale[first];
    sums[first] *= factors.x;
    sums[first + 1] *= factors.y;
    sums[first + 2] *= factors.x;
    sums[first + 3] *= factors.y;
  }
}

/// Puts the outputs of two neighbouring filters into the lines of shared memory.
template <int kPitch, bool kAlongPixels>
FKQ_DEVICE void stage_pair(const MmaParameters& p, int pixel, int filter, unsigned pair) {
  auto* const lines = reinterpret_cast<Bits*>(shared_memory() + p.outputs_at);
  if constexpr (kAlongPixels) {
    lines[filter * kPitch + pixel] = static_cast<Bits>(pair);
    lines[(filter + 1) * kPitch + pixel] = static_cast<Bits>(pair >> 16);
  } else {
    *reinterpret_cast<unsigned*>(lines + pixel * kPitch + filter) = pair;
  }
}

/// Rounds a warp's sums, with alpha and bias, into lines of shared memory that run the way the output does.
template <class T, Path kPath, TileShape kTile, bool kAlongPixels>
FKQ_DEVICE void stage_outputs(const MmaParameters& p, int warp, const float* sums) {
  constexpr int kPitch = (kAlongPixels ? kTile.pixels : kTile.filters) + kLinePadding;
  const int lane = thread_number() % 32;
  const int pixel = warp_pixel(kTile, warp) + lane / 8 % 2 * 8 + (kAlongPixels ? 0 : lane % 8);
  const int filter = warp_filter(kTile, warp) + lane / 16 * 8 + (kAlongPixels ? lane % 8 : 0);
  const unsigned line = shared_address(shared_memory()) + p.outputs_at +
                        2 * (kAlongPixels ? filter * kPitch + pixel : pixel * kPitch + filter);
  const auto* const bias =
      reinterpret_cast<const float2*>(shared_memory() + p.bias_at) + warp_filter(kTile, warp) / 2 + lane % 4;
  const float least = activates_late(p) ? -INFINITY : p.epilogue.least;
  const float most = activates_late(p) ? INFINITY : p.epilogue.most;
  const auto finish = [&, lower = to_pair<T>(least, least), upper = to_pair<T>(most, most)](int first) {
    const float2 added = bias[first / 4 * 4];
    const auto pair =
        to_pair<T>(p.epilogue.alpha * sums[first] + added.x, p.epilogue.alpha * sums[first + 1] + added.y);
    return from_bits<unsigned>(__hmin2_nan(__hmax2_nan(pair, lower), upper));
  };
  if constexpr (kPath == Path::hopper) {
    FKQ_UNROLL
    for (int first = 0; first < kTile.group_filters() / 2; first += 8) {
      store_matrices<kAlongPixels>(line + 2 * 2 * first * (kAlongPixels ? kPitch : 1),
                                   {finish(first), finish(first + 2), finish(first + 4), finish(first + 6)});
    }
  } else {
    FKQ_UNROLL
    for (int first = 0; first < kTile.group_filters() / 2; first += 2) {
      stage_pair<kPitch, kAlongPixels>(p, warp_pixel(kTile, warp) + first % 4 / 2 * 8 + lane / 4,
                                       warp_filter(kTile, warp) + first / 4 * 8 + lane % 4 * 2, finish(first));
    }
  }
}

/// Each thread keeps one place along the staged lines, `kWidth` outputs wide, and visits several lines.
template <class T, TileShape kTile, int kWidth>
FKQ_DEVICE void store_outputs(const MmaParameters& p, const TilePlace& place) {
  constexpr int kPixelsShift = std::countr_zero<unsigned>(kTile.pixels);
  constexpr int kFiltersShift = std::countr_zero<unsigned>(kTile.filters);
  const bool along_pixels = p.out_runs_along_pixels;
  const int shift = along_pixels ? kPixelsShift : kFiltersShift;
  const int length = 1 << shift;
  const int along = thread_number() * kWidth & (length - 1);
  const int first_line = thread_number() * kWidth >> shift;
  const int step = kMmaThreads * kWidth >> shift;
  const int filter = place.filter + (along_pixels ? first_line : along);
  const int pixel = place.pixel + (along_pixels ? along : first_line);
  if (filter >= p.filter_count || pixel >= p.windows.pixels) return;
  int lines = along_pixels ? std::min(kTile.filters - first_line, p.filter_count - filter)
                           : std::min(kTile.pixels - first_line, p.windows.pixels - pixel);
  const T* staged =
      reinterpret_cast<const T*>(shared_memory() + p.outputs_at) + first_line * (length + kLinePadding) + along;
  const int staged_step = step * (length + kLinePadding);
  const int out_step = step * p.out_pitch;
  const int start = out_offset(p, place.batch, filter, pixel);
  T* out = advanced(static_cast<T*>(p.out), start);
  if (!activates_late(p)) {
#pragma unroll 2
    for (; lines > 0; lines -= step, staged += staged_step, out = advanced(out, out_step))
      store_packed(out, load_packed<kWidth>(staged));
    return;
  }

  // Addends are asked for two lines ahead.
  const T* addend = advanced(static_cast<const T*>(p.addend), start);
  const auto fetch = [&](int ahead) {
    return p.addend != nullptr && lines > ahead * step ? load_packed<kWidth>(advanced(addend, ahead * out_step))
                                                       : Packed<T, kWidth>{};
  };
  Packed<T, kWidth> next = fetch(0);
  Packed<T, kWidth> after_next = fetch(1);
#pragma unroll 3
  for (; lines > 0;
       lines -= step, staged += staged_step, out = advanced(out, out_step), addend = advanced(addend, out_step)) {
    const Packed<T, kWidth> present = next;
    next = after_next;
    after_next = fetch(2);
    const auto added = unpack<float>(present);
    auto values = unpack<float>(load_packed<kWidth>(staged));
    FKQ_UNROLL
    for (int i = 0; i < kWidth; ++i) values[i] += p.epilogue.beta * added[i];
    p.epilogue.activate(values);
    store_packed(out, pack<T>(values));
  }
}

/// For a block that has summed all terms of a tile.
template <class T, Path kPath, TileShape kTile>
FKQ_DEVICE void finish_tile(const MmaParameters& p, const TilePlace& place, int warp, const float* sums) {
  if (p.outputs_at == 0 || (kPath == Path::portable && p.shares_pixel_buffer())) __syncthreads();
  p.out_runs_along_pixels ? stage_outputs<T, kPath, kTile, true>(p, warp, sums)
                          : stage_outputs<T, kPath, kTile, false>(p, warp, sums);
  __syncthreads();
  if (p.out_width == 8) {
    store_outputs<T, kTile, 8>(p, place);
  } else if (p.out_width == 4) {
    store_outputs<T, kTile, 4>(p, place);
  } else {
    store_outputs<T, kTile, 1>(p, place);
  }
}

// Where blocks share the terms, their sums meet in patches: the 16 pixels by 8 filters of which each lane of a warp
// holds four. Patch 8j + w is the jth of warp w. Shares are added in a fixed order, so the result never varies.

FKQ_DEVICE void add_to(Vector<float, 4>& sums, const float4& share) {
  sums = {sums[0] + share.x, sums[1] + share.y, sums[2] + share.z, sums[3] + share.w};
}

/// `bias_of` takes a filter's place in the tile.
template <class T, class BiasOf>
FKQ_DEVICE void finish_patch(const MmaParameters& p, const TilePlace& place, const TileShape& tile, int patch,
                             Vector<float, 4> sums, BiasOf bias_of) {
  const int lane = thread_number() % 32;
  const int in_tile = warp_filter(tile, patch % kMmaWarps) + patch / kMmaWarps * 8 + lane % 4 * 2;
  const int filter = place.filter + in_tile;
  const int pixel = place.pixel + warp_pixel(tile, patch % kMmaWarps) + lane / 4;
  const int starts[] = {out_offset(p, place.batch, filter, pixel), out_offset(p, place.batch, filter, pixel + 8)};
  const auto offset = [&](int i) { return starts[i / 2] + i % 2 * (p.out_runs_along_pixels ? p.out_pitch : 1); };
  const auto exists = [&](int i) { return filter + i % 2 < p.filter_count && pixel + i / 2 * 8 < p.windows.pixels; };
  FKQ_UNROLL
  for (int i = 0; i < 4; ++i) sums[i] = p.epilogue.alpha * sums[i] + bias_of(in_tile + i % 2);
  if (p.addend != nullptr) {
    FKQ_UNROLL
    for (int i = 0; i < 4; ++i) {
      sums[i] += p.epilogue.beta * unpack<float>(load_packed_unless<1>(
                                       advanced(static_cast<const T*>(p.addend), offset(i)), !exists(i)))[0];
    }
  }
  p.epilogue.activate(sums);
  FKQ_UNROLL
  for (int i = 0; i < 4; ++i) {
    if (exists(i)) *advanced(static_cast<T*>(p.out), offset(i)) = cast<T>(sums[i]);
  }
}

template <class T>
FKQ_DEVICE float bias_at(const MmaParameters& p, int batch, int filter) {
  return filter < p.filter_count ? p.bias.at<T>(batch * p.bias_batch_stride + filter) : 0;
}

template <class T>
FKQ_DEVICE float scale_at(const MmaParameters& p, int batch, int filter) {
  return filter < p.filter_count ? p.scale.at<T>(batch * p.scale_batch_stride + filter) : 0;
}

/// The blocks of a cluster deal the patches out among themselves. Each sends its share of a patch to the patch's owner.
/// On the portable path a block is alone, and each lane reads back just what it has written.
template <class T, Path kPath, TileShape kTile>
FKQ_DEVICE void finish_in_cluster(const MmaParameters& p, const TilePlace& place, int warp, const float* sums) {
  constexpr int kPatchesPerWarp = kTile.group_filters() / 8;
  const int rank = static_cast<int>(blockIdx.z);
  const int blocks = p.splits.value;
  auto* const inbox = reinterpret_cast<float4*>(shared_memory() + p.outputs_at) + thread_number() % 32;
  if constexpr (kPath == Path::hopper) {
    await_cluster();
    FKQ_UNROLL
    for (int j = 0; j < kPatchesPerWarp; ++j) {
      int slot = j * kMmaWarps + warp;
      const int owner = p.splits.take(slot);
      store_in_block(owner, shared_address(inbox + (slot * blocks + rank) * 32), sums + 4 * j);
    }
    release_to_cluster();
    await_cluster();
  } else {
    FKQ_UNROLL
    for (int j = 0; j < kPatchesPerWarp; ++j)
      inbox[(j * kMmaWarps + warp) * 32] = {sums[4 * j], sums[4 * j + 1], sums[4 * j + 2], sums[4 * j + 3]};
  }
  const auto* const bias = reinterpret_cast<const float*>(shared_memory() + p.bias_at);
#pragma unroll 1
  for (int slot = warp; slot * blocks + rank < kPatchesPerWarp * kMmaWarps; slot += kMmaWarps) {
    Vector<float, 4> total{};
    for (int sender = 0; sender < blocks; ++sender) add_to(total, inbox[(slot * blocks + sender) * 32]);
    finish_patch<T>(p, place, kTile, slot * blocks + rank, total, [&](int filter) { return bias[filter]; });
  }
}

/// Where this lane's four sums of a patch wait for `finish_partials`.
FKQ_DEVICE float4* partial_at(const MmaParameters& p, int patch, int split) {
  const int tile = static_cast<int>(blockIdx.y * gridDim.x + blockIdx.x);
  return p.partials + ((tile * p.tile.group_filters() + patch) * p.splits.value + split) * 32 + thread_number() % 32;
}

/// For more splits than a cluster has blocks. The grid is tiles by batches by patches.
template <class T>
__global__ void __launch_bounds__(kMmaThreads) finish_partials(const __grid_constant__ MmaParameters p) {
  int pixel_tile = static_cast<int>(blockIdx.x);
  const int filter_tile = p.filter_tiles.take(pixel_tile);
  const TilePlace place{static_cast<int>(blockIdx.y), filter_tile * p.tile.filters, pixel_tile * p.tile.pixels};
  const int patch = static_cast<int>(blockIdx.z);
  await_inputs();
  admit_next_kernel();
  Vector<float, 4> total{};
#pragma unroll 8
  for (int split = thread_number() / 32; split < p.splits.value; split += kMmaWarps)
    add_to(total, *partial_at(p, patch, split));
  auto* const shares = reinterpret_cast<float4*>(shared_memory());
  shares[thread_number()] = from_bits<float4>(total);
  __syncthreads();
  if (thread_number() >= 32) return;
  FKQ_UNROLL
  for (int warp = 1; warp < kMmaWarps; ++warp) add_to(total, shares[warp * 32 + thread_number()]);
  finish_patch<T>(p, place, p.tile, patch, total,
                  [&](int filter) { return bias_at<T>(p, place.batch, place.filter + filter); });
}

}  // namespace fkq::cuda
