// The map family: picks one of its kernels, and lays out its work.
#include "kernels/cuda/common/families.h"
#include "kernels/cuda/map/map.cuh"
#include "kernels/runtime/basic_families.h"
#include "kernels/runtime/map_axes.h"

namespace fkq::cuda {
namespace {

constexpr int kRowChunks = 2;

int narrow(std::int64_t number) {
  if (number > kMostIndexed) decline("a copy is too large for one launch");
  return static_cast<int>(number);
}

NarrowAxis narrow(const MapAxis& axis) {
  NarrowAxis result{narrow(axis.size), narrow(axis.first), narrow(axis.end), narrow(axis.out_stride)};
  for (int role = 0; role < kValueRoleCount; ++role) result.strides[role] = narrow(axis.strides[role]);
  return result;
}

struct Entries {
  void (*short_rows)(MapParameters);
  void (*rows)(MapParameters);
  void (*tiles)(MapParameters);
  void (*pairs)(MapParameters);
  int held_bytes;
};

template <class Policy>
Entries entries() {
  return {map_rows<Policy, 1>, map_rows<Policy, kRowChunks>, map_tiles<Policy>, map_pairs<Policy>,
          sizeof(typename Policy::Held)};
}

Entries entries_for(const Problem& map) {
  const DType dtype = map.out.dtype;
  const bool has_one_dtype =
      std::ranges::all_of(map.inputs, [&](const auto& input) { return !input || input->dtype == dtype; });
  if (has_one_dtype && !map.has_epilogue() && !map.scaled) {
    if (size_of(dtype) == 1) return entries<Copying<std::uint8_t>>();
    if (size_of(dtype) == 2) return entries<Copying<std::uint16_t>>();
    if (size_of(dtype) == 4) return entries<Copying<std::uint32_t>>();
  }
  const bool is_usual = has_one_dtype && !map.has_scales() && Epilogue::covers(map.activation);
  const bool only_gates = map.has(kB) && !map.has(kAddend) && !map.has(kBias) && !map.scaled;
  if (is_usual && only_gates && dtype == DType::bf16) return entries<Gating<__nv_bfloat16>>();
  if (is_usual && !map.has(kB)) {
    if (dtype == DType::fp16) return entries<Finishing<__half>>();
    if (dtype == DType::bf16) return entries<Finishing<__nv_bfloat16>>();
    if (dtype == DType::fp32) return entries<Finishing<float>>();
  }
  // fp32 cannot hold every int32, nor settle which way a near-tie rounds to int8.
  const DType source = map.a().dtype;
  const bool needs_fp64 = source == DType::fp64 || dtype == DType::fp64 || is_integer(dtype);
  return needs_fp64 ? entries<Converting<double>>() : entries<Converting<float>>();
}

std::int64_t tiles_of_plane(std::int64_t inner, std::int64_t cross, int shift) {
  const std::int64_t length = kChunk << shift;
  return ceil_div(inner, length) * ceil_div(cross, kTileValues / length);
}

/// The logarithm of the tile length along the output's rows, in chunks, that wastes least; square if all do alike.
int best_inner_shift(std::int64_t inner, std::int64_t cross) {
  return std::ranges::min({3, 2, 4, 1, 5, 0, 6}, {}, [&](int shift) {
    return static_cast<double>(tiles_of_plane(inner, cross, shift)) * (1 + 0.15 * std::abs(shift - 3));
  });
}

/// The axis along which the source runs, if a map is to be taken in tiles. Otherwise the end of `outer`.
auto transposed_axis(const std::vector<MapAxis>& outer, const MapAxis& inner) {
  if (inner.strides[kA] <= 2 || inner.size < kChunk) return outer.end();
  return std::ranges::find_if(outer, [](const MapAxis& axis) { return axis.strides[kA] == 1 && axis.size >= kChunk; });
}

/// Whether the last two axes are a run of pairs in everything but the source.
bool is_in_pairs(const std::vector<MapAxis>& outer, const MapAxis& inner) {
  if (inner.size != 2 || outer.empty() || outer.back().out_stride != 2 * inner.out_stride) return false;
  for (int role = kB; role < kValueRoleCount; ++role) {
    if (outer.back().strides[role] != 2 * inner.strides[role]) return false;
  }
  return true;
}

bool only_copies(const Problem& map) { return map.a().dtype == map.out.dtype && !map.has_epilogue() && !map.scaled; }

/// Whether `map_columns` can take a map, and is the faster. `map_tiles` is that on large maps with long rows.
bool takes_columns(const Problem& map, const std::vector<MapAxis>& outer, const MapAxis& inner) {
  constexpr std::int64_t kWidestStep = 4;
  constexpr std::int64_t kFewestNeighbours = 4;
  constexpr std::int64_t kShortRow = 256;
  constexpr std::int64_t kSmallMapBytes = 16 << 20;
  const int bytes = size_of(map.out.dtype);
  if (!only_copies(map) || (bytes != 2 && bytes != 4) || outer.size() >= kMaxRank) return false;
  const std::int64_t run = kFullAlignment / bytes;
  const auto has_aligned_rows = [&](const MapAxis& axis) { return axis.out_stride % run == 0; };
  if (map.out.alignment < kFullAlignment || !std::ranges::all_of(outer, has_aligned_rows)) return false;
  if (inner.out_stride != 1 || inner.first != 0 || inner.size % run != 0 || inner.size < kColumnBytes / bytes / 2)
    return false;
  if (inner.strides[kA] > kMostIndexed / kColumnBytes) return false;
  const auto cross = std::ranges::find_if(outer, [&](const MapAxis& axis) {
    const std::int64_t step = axis.strides[kA];
    return step > 0 && step <= kWidestStep && step < inner.strides[kA] && axis.size >= kFewestNeighbours;
  });
  if (cross == outer.end()) return false;
  return cross->strides[kA] > 1 || cross->size < kShortRow || map.out.bytes() <= kSmallMapBytes;
}

/// Memory bounds a map, unless its chunks are partly empty or go value by value. Costs are in fp32 operations.
double estimate_map_us(const Problem& map, const Rates& rates) {
  constexpr double kMemorySlowdown = 1.4;
  constexpr double kCostOfChunk = 470;
  constexpr double kCostOfScatteredChunk = 1070;
  std::vector<MapAxis> axes = map_axes(map);
  MapAxis inner = axes.back();
  axes.pop_back();
  const bool has_columns = takes_columns(map, axes, inner);
  if (is_in_pairs(axes, inner)) {
    // It reads as if the two axes had changed places.
    std::swap(inner, axes.back());
    inner.out_stride = axes.back().out_stride;
  }
  auto chunks = static_cast<double>(ceil_div<std::int64_t>(inner.size, kChunk));
  const auto cross = has_columns ? axes.cend() : transposed_axis(axes, inner);
  const bool has_tiles = cross != axes.end();
  if (has_tiles) {
    const std::int64_t tiles = tiles_of_plane(inner.size, cross->size, best_inner_shift(inner.size, cross->size));
    chunks = static_cast<double>(tiles) * kTileValues / kChunk;
    axes.erase(cross);
  }
  for (const MapAxis& axis : axes) chunks *= static_cast<double>(axis.size);
  const bool is_strided = inner.strides[kA] != 1 || inner.out_stride != 1;
  const bool is_scattered = is_strided && !has_columns && !has_tiles;
  const double issuing_us = chunks * (is_scattered ? kCostOfScatteredChunk : kCostOfChunk) / rates.fp32_flops;
  return std::max(kMemorySlowdown * memory_us(map, rates), issuing_us) + 0.9 * rates.launch_us;
}

class MapKernel final : public Kernel {
 public:
  MapKernel(Stream& any_stream, Problem map) : map_(std::move(map)) {
    const CudaStream& stream = CudaStream::from(any_stream);
    std::vector<MapAxis> axes = map_axes(map_);
    if (axes.size() > kMaxRank) decline("a copy has too many axes");
    for (const MapAxis& axis : axes) source_shift_ += axis.first * axis.strides[kA] * size_of(map_.a().dtype);
    MapParameters& p = parameters_;
    const MapAxis inner = axes.back();
    p.inner = narrow(inner);
    axes.pop_back();
    for (int role = 0; role < kValueRoleCount; ++role) p.dtypes[role] = map_.inputs[role].value_or(Operand{}).dtype;
    p.out_dtype = map_.out.dtype;
    if (takes_columns(map_, axes, inner)) {
      lay_out_columns(axes);
      return;
    }
    const bool has_pairs = is_in_pairs(axes, inner);
    if (axes.empty()) axes.emplace_back();
    p.is_ragged = std::ranges::any_of(axes, [](const MapAxis& axis) { return axis.out_stride % kChunk != 0; });
    const auto cross = transposed_axis(axes, inner);
    const bool transposes = cross != axes.end();
    p.cross = narrow(transposes ? *cross : axes.back());
    axes.erase(transposes ? cross : axes.cend() - 1);
    std::ranges::reverse(axes);
    const std::int64_t outer_count = set_outer(axes);
    if (has_pairs) {
      lay_out_pairs(outer_count);
    } else if (transposes) {
      lay_out_tiles(outer_count);
      stream.allow_all_shared_memory(entry_);
    } else {
      lay_out_rows(outer_count * p.cross.size, stream.hardware());
    }
  }

  void launch(Stream& stream, const Arguments& arguments) const override {
    if (grid_.blocks.x == 0) return;
    MapParameters p = parameters_;
    for (int role = 0; role < kValueRoleCount; ++role)
      p.inputs[role] = map_.has(role) ? arguments.inputs[role] : nullptr;
    if (map_.has(kAddend)) p.inputs[kAddend] = arguments.addend();
    p.inputs[kA] = static_cast<const std::byte*>(p.inputs[kA]) - source_shift_;
    p.out = arguments.outputs[0];
    p.prefetch = Prefetch(map_, arguments);
    p.epilogue = Epilogue(map_.activation, arguments.scalars);
    p.scalars = arguments.scalars;
    CudaStream::from(stream).launch(entry_, grid_, p);
  }

 private:
  /// The fastest comes first. Returns how many places they have in all.
  std::int64_t set_outer(const std::vector<MapAxis>& axes) {
    MapParameters& p = parameters_;
    std::int64_t count = 1;
    for (const MapAxis& axis : axes) {
      count *= axis.size;
      p.outer_sizes[p.outer_rank] = Divisor(axis.size);
      p.outer[p.outer_rank++] = narrow(axis);
    }
    return count;
  }

  void lay_out_columns(std::vector<MapAxis> axes) {
    MapParameters& p = parameters_;
    const int bytes = size_of(map_.out.dtype);
    const auto source_stride = [](const MapAxis& axis) { return axis.strides[kA]; };
    std::ranges::stable_sort(axes, {}, source_stride);
    const auto slower = std::ranges::upper_bound(axes, p.inner.strides[kA], {}, source_stride);
    p.line_axis = static_cast<int>(slower - axes.begin());
    const int lines = ceil_div(p.inner.size, kColumnBytes / bytes);
    axes.insert(slower, {.size = lines, .end = lines});
    p.chunks = narrow(set_outer(axes));
    entry_ = bytes == 2 ? map_columns<std::uint16_t> : map_columns<std::uint32_t>;
    grid_ = {dim3(ceil_div(narrow(std::int64_t{p.chunks} * kColumnThreads), kMapThreads)), kMapThreads};
  }

  void lay_out_rows(std::int64_t rows, const Hardware& hardware) {
    MapParameters& p = parameters_;
    // Shifting costs a row one more chunk, which a short row does not earn back.
    p.is_ragged = p.is_ragged && p.inner.size > 2 * kChunk;
    const std::int64_t pieces = ceil_div<std::int64_t>(p.inner.size + (p.is_ragged ? kChunk - 1 : 0), kChunk);
    p.cross_pieces = Divisor(p.cross.size);
    p.chunks = narrow(pieces * rows);
    p.inner_pieces = Divisor(std::max<std::int64_t>(pieces, 1));
    const bool is_small = p.chunks < 1024 * hardware.multiprocessors;
    entry_ = is_small ? entries_for(map_).short_rows : entries_for(map_).rows;
    grid_ = {dim3(ceil_div(p.chunks, kMapThreads * (is_small ? 1 : kRowChunks))), kMapThreads};
  }

  void lay_out_pairs(std::int64_t rows) {
    MapParameters& p = parameters_;
    p.pair = p.inner;
    p.inner.size = narrow(std::int64_t{2} * p.cross.size);
    const int pieces = ceil_div(p.cross.size, kChunk);
    p.chunks = narrow(pieces * rows);
    p.inner_pieces = Divisor(std::max(pieces, 1));
    entry_ = entries_for(map_).pairs;
    grid_ = {dim3(ceil_div(p.chunks, kMapThreads)), kMapThreads};
  }

  void lay_out_tiles(std::int64_t planes) {
    MapParameters& p = parameters_;
    p.inner_shift = best_inner_shift(p.inner.size, p.cross.size);
    const int length = kChunk << p.inner_shift;
    p.inner_pieces = Divisor(ceil_div(p.inner.size, length));
    p.cross_pieces = Divisor(ceil_div(p.cross.size, kTileValues / length));
    const Entries chosen = entries_for(map_);
    entry_ = chosen.tiles;
    grid_ = {dim3(narrow(planes * p.inner_pieces.value * p.cross_pieces.value)), kMapThreads,
             kTileValues * chosen.held_bytes};
  }

  Problem map_;
  MapParameters parameters_{};
  /// Bytes by which padding puts the source's first value after the output's.
  std::int64_t source_shift_ = 0;
  void (*entry_)(MapParameters) = nullptr;
  Grid grid_;
};

}  // namespace

std::unique_ptr<KernelFamily> make_map() { return std::make_unique<MapFamily<MapKernel, estimate_map_us>>(); }

}  // namespace fkq::cuda
