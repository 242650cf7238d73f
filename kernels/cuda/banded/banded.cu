// The banded family: lays the kernel's tiles out, ranks them by a model, and launches one.
#include <cmath>

#include "kernels/cuda/banded/kernel.cuh"
#include "kernels/cuda/common/families.h"
#include "kernels/cuda/common/instances.h"
#include "kernels/cuda/common/ranked_family.h"
#include "kernels/cuda/common/windows.cuh"

namespace fkq::cuda {
namespace banded {
namespace {

constexpr int kY = 1;
constexpr int kX = 2;

/// What a search chooses.
struct Options {
  std::size_t shape_number = 0;
  int rows = 0;

  [[nodiscard]] const Shape& shape() const { return kShapes.at(shape_number); }
  [[nodiscard]] Settings settings() const { return {{"rows", rows}, {"chunks", shape().chunks}}; }
};

struct Tiling {
  Parameters parameters{};
  Grid grid;
};

bool has_channels_last(const Problem& conv) { return conv.out.stride(1) == 1; }

/// Whether its values pair up into aligned words along that axis.
bool has_words(const Operand& tensor, int axis) {
  return tensor.stride(axis) == 1 && tensor.size(axis) % 2 == 0 && run_alignment(tensor, axis) >= kWordBytes;
}

bool is_covered(const Problem& conv) {
  constexpr std::int64_t kMostTapRows = 32;
  constexpr Spatial kOnes = {1, 1, 1};
  if (!is_planar_conv(conv) || !has_plain_epilogue(conv) || conv.has(kAddend) || !is_half(conv.out.dtype)) return false;
  if (conv.groups != conv.a().size(1) || conv.groups != conv.out.size(1) || conv.largest_span() > kMostIndexed / 2)
    return false;
  const int axis = has_channels_last(conv) ? 1 : 2 + kX;
  return conv.stride == kOnes && conv.dilation == kOnes && conv.b().size(2 + kY) <= kMostTapRows &&
         has_words(conv.a(), axis) && has_words(conv.out, axis);
}

int skipped_pixels(const Problem& conv) { return has_channels_last(conv) ? 0 : static_cast<int>(conv.padding[kX] & 1); }

/// The least that the problem needs, of those that have kernels. 0 if it needs more.
int reach_for(const Problem& conv) {
  const int chunk_pixels = has_channels_last(conv) ? kChunkWords : kChunkValues;
  const std::int64_t pixels = chunk_pixels + skipped_pixels(conv) + conv.b().size(2 + kX) - 1;
  const auto* const shape = std::ranges::find_if(kShapes, [&](const Shape& one) {
    return one.has_channels_last == has_channels_last(conv) && one.reach * chunk_pixels >= pixels;
  });
  return shape != kShapes.end() ? shape->reach : 0;
}

Words words_of(const Operand& tensor, bool is_last) {
  const auto words = [&](int axis) { return static_cast<int>(tensor.stride(axis) / 2); };
  return {.height = static_cast<int>(tensor.size(2 + kY)),
          .width = static_cast<int>(tensor.size(2 + kX) / (is_last ? 1 : 2)),
          .image_stride = words(0),
          .plane_stride = is_last ? 1 : words(1),
          .y_stride = words(2 + kY),
          .x_stride = is_last ? words(2 + kX) : 1};
}

std::optional<Tiling> lay_out(const Problem& conv, const Options& options, const Hardware& hardware) {
  const Shape& shape = options.shape();
  const bool is_last = has_channels_last(conv);
  Parameters p{.input = words_of(conv.a(), is_last),
               .output = words_of(conv.out, is_last),
               .images = static_cast<int>(conv.out.size(0)),
               .planes = static_cast<int>(conv.groups / (is_last ? 2 : 1)),
               .filter_height = static_cast<int>(conv.b().size(2 + kY)),
               .filter_width = static_cast<int>(conv.b().size(2 + kX)),
               .skipped_pixels = skipped_pixels(conv),
               .tile_rows = options.rows};
  p.input.top = static_cast<int>(conv.padding[kY]);
  p.input.left = static_cast<int>(conv.padding[kX] + p.skipped_pixels) / (is_last ? 1 : 2);
  p.steps = ceil_div(p.filter_height, kStepTapRows);
  p.stacked_rows = Divisor(p.output.height + p.filter_height - 1 - shared_zeros(conv, kY, p.filter_height - 1));
  p.plane_blocks = Divisor(ceil_div(p.planes, kPlanes));
  p.tiles_across = Divisor(ceil_div(p.output.width, shape.chunks * kChunkWords));
  const int tap_rows = p.steps * kStepTapRows;
  p.band_at = (options.rows + tap_rows - 1) * shape.row_words();
  // A chunk of each plane fills the banks.
  p.plane_words = round_up(p.band_at + tap_rows * shape.band_words(), kWarpLanes) + kChunkWords;

  const std::int64_t rows = (conv.out.size(0) - 1) * p.stacked_rows.value + p.output.height;
  const std::int64_t blocks = ceil_div<std::int64_t>(rows, options.rows) * p.tiles_across.value * p.plane_blocks.value;
  const int shared_bytes = kPlanes * p.plane_words * kWordBytes;
  if (shared_bytes > hardware.shared_bytes || rows > kMostIndexed) return std::nullopt;
  return Tiling{p, {dim3(blocks), kThreads, shared_bytes}};
}

/// The costs follow from the kernel's instructions. It leaves out the wait for memory.
double model_us(const Tiling& tiling, const Shape& shape, const Hardware& hardware) {
  constexpr double kCyclesPerUs = 1750;
  constexpr double kCyclesPerLoadedChunk = 5;
  constexpr double kCyclesPerStoredChunk = 6;
  constexpr double kCyclesPerProduct = 2.5;
  constexpr double kCyclesPerBandWord = 1.5;
  constexpr double kWaitingCycles = 2000;
  const Parameters& p = tiling.parameters;
  const int tap_rows = p.steps * kStepTapRows;
  const double products = 1.0 * kPlanes * p.tile_rows / kWarpRows * p.steps * shape.chunks * shape.reach;
  const double block = (p.tile_rows + tap_rows - 1) * shape.input_chunks() * kCyclesPerLoadedChunk +
                       p.tile_rows * shape.chunks * kCyclesPerStoredChunk + products * kCyclesPerProduct +
                       tap_rows * shape.band_words() * kCyclesPerBandWord;
  const double sharing = ceil_div(static_cast<int>(tiling.grid.blocks.x), hardware.multiprocessors);
  const int resident = std::min(hardware.shared_bytes / tiling.grid.shared_bytes, shape.resident_blocks());
  return std::hypot(sharing * block, std::ceil(sharing / resident) * (block + kWaitingCycles)) / kCyclesPerUs;
}

using Entry = void (*)(Parameters);

template <class T>
Entry entry_for(std::size_t number) {
  return instance<kShapes.size()>(number, [](auto row) -> Entry { return convolve_bands<T, row()>; });
}

Entry entry_of(DType dtype, std::size_t shape_number) {
  return dtype == DType::fp16 ? entry_for<__half>(shape_number) : entry_for<__nv_bfloat16>(shape_number);
}

class BandedKernel final : public Kernel {
 public:
  BandedKernel(CudaStream& stream, Problem problem, const Options& options)
      : problem_(std::move(problem)),
        tiling_(lay_out(problem_, options, stream.hardware()).value()),
        entry_(entry_of(problem_.out.dtype, options.shape_number)) {
    stream.allow_all_shared_memory(entry_);
  }

  void launch(Stream& stream, const Arguments& arguments) const override {
    Parameters p = tiling_.parameters;
    p.x = static_cast<const unsigned*>(arguments.inputs[kA]);
    p.w = arguments.inputs[kB];
    p.prefetch = {problem_, arguments};
    p.destination = {problem_, arguments};
    CudaStream::from(stream).launch(entry_, tiling_.grid, p);
  }

 private:
  Problem problem_;
  Tiling tiling_;
  Entry entry_;
};

class Banded final : public RankedFamily<Options> {
 public:
  explicit Banded(const Hardware& hardware) : RankedFamily(hardware, kUsualProposals) {}

  [[nodiscard]] FamilyInfo info() const override {
    return {"banded", 1, "fused 16-bit depthwise convolutions of stride 1, on the matrix units"};
  }

 private:
  static constexpr std::size_t kUsualProposals = 8;

  [[nodiscard]] std::vector<Modelled> models(const Problem& problem) const override {
    std::vector<Modelled> all;
    const int reach = is_covered(problem) ? reach_for(problem) : 0;
    for (std::size_t shape = 0; shape < kShapes.size(); ++shape) {
      if (kShapes[shape].reach != reach || kShapes[shape].has_channels_last != has_channels_last(problem)) continue;
      for (const int row_blocks : {1, 2, 3, 4, 6, 8}) {
        const Options options{shape, row_blocks * kWarpRows};
        if (const auto tiling = lay_out(problem, options, hardware()))
          all.push_back({options, model_us(*tiling, options.shape(), hardware())});
      }
    }
    return all;
  }

  [[nodiscard]] double with_memory_us(double model_us, const Problem& problem, const Rates& rates) const override {
    constexpr double kMemorySlowdown = 1.2;
    constexpr double kShareOfLaunch = 0.5;
    return std::hypot(model_us, kMemorySlowdown * memory_us(problem, rates)) + kShareOfLaunch * rates.launch_us;
  }

  [[nodiscard]] std::unique_ptr<Kernel> make_kernel(CudaStream& stream, const Problem& problem,
                                                    const Options& options) const override {
    return std::make_unique<BandedKernel>(stream, problem, options);
  }
};

}  // namespace
}  // namespace banded

std::unique_ptr<KernelFamily> make_banded(const Hardware& hardware) {
  return std::make_unique<banded::Banded>(hardware);
}

}  // namespace fkq::cuda
