// The host's side of the experts kernel: what it takes, its tilings, and what each may cost.
#pragma once

#include "kernels/cuda/common/cuda_stream.h"
#include "kernels/cuda/experts/parameters.cuh"

namespace fkq::cuda::experts {

inline constexpr int kLeastStages = 3;
inline constexpr int kMostStages = 8;

inline constexpr auto kTileShapes = std::to_array<TileShape>({{1, 1, 8, true},
                                                              {1, 1, 16, true},
                                                              {1, 1, 32, true},
                                                              {1, 2, 64, true},
                                                              {2, 1, 128, true},
                                                              {1, 1, 32, false},
                                                              {1, 1, 64, false},
                                                              {2, 1, 64, false},
                                                              {2, 1, 128, false},
                                                              {2, 2, 128, false}});

/// fp8 needs registers for a stage's own sums.
constexpr bool suits_type(const TileShape& tile, int value_bytes) { return value_bytes > 1 || tile.blocks == 1; }

inline bool takes_factors(const Problem& problem) {
  const DType dtype = problem.a().dtype;
  if (problem.b().dtype != dtype || (!is_half(dtype) && dtype != DType::fp8_e4m3)) return false;
  for (const Role role : {kA, kB}) {
    const Operand& factor = *problem.inputs[role];
    if (!factor.runs_along(-1 - role) || run_alignment(factor, -1 - role) < kFullAlignment) return false;
  }
  // The loader counts the bytes of one group's weights, and of one tile's rows, with 32 bits.
  constexpr std::int64_t kMostTileRows = 128;
  const std::int64_t weights = problem.b().size(-1) * problem.b().stride(-1) + problem.depth();
  return std::max(weights, kMostTileRows * problem.a().stride(-2)) * size_of(dtype) <= kMostIndexed;
}

inline bool takes_scales(const Problem& problem) {
  if (!problem.block) return true;
  const auto is_fp32 = [&](Role role) { return !problem.has(role) || problem.inputs[role]->dtype == DType::fp32; };
  return is_fp8(problem.a().dtype) && problem.block.terms % kRowBytes == 0 && is_fp32(kScaleA) && is_fp32(kScaleB);
}

inline bool takes(const Problem& problem) {
  if (!problem.is_compound() || problem.out.rank() != (problem.has(kOffsets) ? 3 : 2)) return false;
  if (problem.has(kOffsets) && !problem.inputs[kOffsets]->runs_along(0)) return false;
  for (int role = kAddend; role < kValueRoleCount; ++role) {
    if (problem.has(role) && problem.inputs[role]->stride(-1) > kMostIndexed) return false;
  }
  // In the worst case each row has tiles of its own.
  const std::int64_t most_tiles = problem.out.size(-2) * ceil_div<std::int64_t>(problem.out.size(-1), kStepRows / 2);
  return takes_factors(problem) && takes_scales(problem) && Epilogue::covers(problem.activation) &&
         problem.out.dtype != DType::fp64 && problem.out.runs_along(-1) && most_tiles <= kMostIndexed;
}

struct Options {
  std::size_t tile_number = 0;
  int stages = 0;

  [[nodiscard]] const TileShape& tile() const { return kTileShapes.at(tile_number); }
  [[nodiscard]] int stage_bytes(const Problem& problem) const {
    return tile().lines() * (kRowBytes + (is_fp8(problem.a().dtype) ? int{sizeof(float)} : 0));
  }
  [[nodiscard]] int shared_bytes(const Problem& problem) const {
    return std::max(stages * stage_bytes(problem), tile().rows * tile().sums_pitch() * int{sizeof(float)});
  }
  [[nodiscard]] Settings settings() const {
    return {{"rows", tile().rows}, {"columns", tile().columns()}, {"stages", stages}, {"wgmma", !tile().is_portable}};
  }
};

/// For each tile, the most stages that let each possible number of blocks share a multiprocessor.
inline std::vector<Options> all_options(const Problem& problem, const Hardware& hardware) {
  constexpr int kReservedBytes = 1024;
  std::vector<Options> all;
  for (std::size_t number = 0; number < kTileShapes.size(); ++number) {
    const TileShape& tile = kTileShapes[number];
    if (!suits_type(tile, size_of(problem.a().dtype)) || (!tile.is_portable && !hardware.is_hopper)) continue;
    int last_stages = 0;
    for (int blocks = tile.most_resident(size_of(problem.a().dtype)); blocks > 0; --blocks) {
      const int room = (hardware.shared_bytes + kReservedBytes) / blocks - kReservedBytes;
      const Options options{number, std::min(room / Options{number}.stage_bytes(problem), kMostStages)};
      if (options.stages < kLeastStages || options.shared_bytes(problem) > room) continue;
      if (std::exchange(last_stages, options.stages) != options.stages) all.push_back(options);
    }
  }
  return all;
}

inline Strided strided(const Problem& problem, Role role, const void* data) {
  if (!problem.has(role)) return {};
  const Operand& operand = *problem.inputs[role];
  return {data, operand.dtype, problem.has(kOffsets) ? operand.stride(0) : 0, operand.stride(-2),
          static_cast<int>(operand.stride(-1))};
}

inline Parameters parameters_for(const Problem& problem, const Options& options, const Arguments& arguments) {
  const int width = size_of(problem.a().dtype);
  Parameters p{.tokens = static_cast<const std::byte*>(arguments.inputs[kA]),
               .weights = static_cast<const std::byte*>(arguments.inputs[kB]),
               .token_pitch = static_cast<unsigned>(problem.a().stride(-2) * width),
               .weight_pitch = static_cast<unsigned>(problem.b().stride(-1) * width),
               .group_pitch = problem.has(kOffsets) ? problem.b().stride(0) * width : 0,
               .depth_bytes = static_cast<int>(problem.depth() * width),
               .groups = RowGroups(problem, arguments),
               .columns = static_cast<int>(problem.out.size(-1)),
               .has_gate = problem.gate,
               .stages = options.stages,
               .addend = strided(problem, kAddend, arguments.addend()),
               .bias = strided(problem, kBias, arguments.inputs[kBias]),
               .epilogue = {problem.activation, arguments.scalars},
               .out = arguments.outputs[0],
               .out_dtype = problem.out.dtype,
               .out_pitch = problem.out.stride(-2)};
  p.column_tiles = ceil_div(p.columns, p.width_of(options.tile()));
  (problem.block ? p.token_scales : p.row_scales) = strided(problem, kScaleA, arguments.inputs[kScaleA]);
  (problem.block ? p.weight_scales : p.column_scales) = strided(problem, kScaleB, arguments.inputs[kScaleB]);
  if (problem.block) {
    p.block_columns = Divisor(std::min(problem.block.columns, kMostIndexed));
    p.stages_per_block = Divisor(std::min(problem.block.terms / kRowBytes, kMostIndexed));
  }
  return p;
}

inline Grid grid_for(const Problem& problem, const Options& options, const Parameters& p) {
  const TileShape& tile = options.tile();
  return {dim3(most_tiles_down(problem, tile.rows) * p.column_tiles), tile.threads(), options.shared_bytes(problem)};
}

/// The costs are fitted to an H200's times for the suites' jobs.
inline double model_us(const Problem& problem, const Options& options, const Hardware& hardware, const Rates& rates) {
  // What one multiprocessor draws from L2, and how long a load from memory takes.
  constexpr double kCacheBytesPerUs = 76e3;
  constexpr double kLatencyUs = 1.2;
  // The share of the matrix units' rate that `mma.sync` reaches.
  constexpr double kPortableShare = 0.39;
  // What a block loses in each round to its barrier, and to applying fp8's scales.
  constexpr double kRoundUs = 0.061;
  constexpr double kScalingUs = 0.13;
  constexpr double kTileUs = 4.7;
  constexpr double kFinishedSumsPerUs = 8.7e3;

  const TileShape& tile = options.tile();
  const double tiles_across = std::ceil(static_cast<double>(problem.b().size(-1)) / tile.columns());
  const double blocks = usual_tiles_down(problem, tile.rows) * tiles_across;
  const double turns = std::ceil(blocks / hardware.multiprocessors);
  const int width = size_of(problem.a().dtype);
  const int fitting = std::min(hardware.shared_bytes / options.shared_bytes(problem), tile.most_resident(width));
  const double resident = std::min<double>(turns, fitting);

  const double sums = tile.rows * tile.columns();
  const double rate = tile.is_portable ? kPortableShare : 2.0 / width;
  const double multiplying = 2 * sums * kRowBytes / width / (rate * rates.half_flops / hardware.multiprocessors);
  const double loading = options.stage_bytes(problem) / kCacheBytesPerUs;
  const double waiting = kLatencyUs / (resident * (options.stages - 1));
  const double k_tiles = std::ceil(static_cast<double>(problem.depth() * width) / kRowBytes);
  const double round =
      std::max({multiplying, loading, waiting}) + (kRoundUs + (width == 1 ? kScalingUs : 0)) / resident;
  return turns * (k_tiles * round + (kTileUs + sums / kFinishedSumsPerUs) / resident);
}

}  // namespace fkq::cuda::experts
