// The tma family: ranks the kernel's tilings by a model, and launches one.
#include "kernels/cuda/common/families.h"
#include "kernels/cuda/common/ranked_family.h"
#include "kernels/cuda/tma/kernel.cuh"
#include "kernels/cuda/tma/model.cuh"

namespace fkq::cuda {
namespace tma {
namespace {

template <class T>
Entry half_entry(Form form, std::size_t tile) {
  switch (form) {
    case Form::along_k:
      return entry_for<T, Form::along_k>(tile);
    case Form::along_columns:
      return entry_for<T, Form::along_columns>(tile);
    case Form::scattered_channels_last:
      return entry_for<T, Form::scattered_channels_last>(tile);
    case Form::scattered_channels_first:
      return entry_for<T, Form::scattered_channels_first>(tile);
  }
  unreachable();
}

Entry entry_of(DType dtype, Form form, std::size_t tile) {
  if (dtype == DType::fp8_e4m3) return entry_for<__nv_fp8_e4m3, Form::along_k>(tile);
  if (dtype == DType::fp32) return entry_for<float, Form::along_k>(tile);
  return dtype == DType::fp16 ? half_entry<__half>(form, tile) : half_entry<__nv_bfloat16>(form, tile);
}

class TmaKernel final : public Kernel {
 public:
  TmaKernel(CudaStream& stream, Problem problem, const Product& product, const Options& options)
      : problem_(std::move(problem)),
        finish_(without_block_scales(problem_)),
        product_(product),
        grid_(lay_out(problem_, product_, options, stream.hardware())),
        entry_(entry_of(problem_.a().dtype, product_.form, options.tile_number)) {
    stream.allow_all_shared_memory(entry_);
  }

  [[nodiscard]] std::int64_t workspace_bytes() const override {
    if (!problem_.has(kOffsets)) return 0;
    return std::int64_t{sizeof(TileList)} + product_.parameters.schedule.most_tiles * std::int64_t{sizeof(Tile)};
  }

  void launch(Stream& stream, const Arguments& arguments) const override {
    CudaStream& own = CudaStream::from(stream);
    Parameters p = product_.parameters;
    p.left = product_.left.at(arguments.inputs[product_.left_role], own.hardware().index);
    p.right = product_.right.at(arguments.inputs[1 - product_.left_role], own.hardware().index);
    p.prefetch = {problem_, arguments};
    p.destination = {finish_, arguments};
    p.left_scales.data = static_cast<const float*>(arguments.inputs[kScaleA]);
    p.right_scales.data = static_cast<const float*>(arguments.inputs[kScaleB]);
    if (problem_.has(kOffsets)) {
      p.schedule.list = static_cast<TileList*>(arguments.workspace);
      const Grid warp_for_each_tile{dim3(ceil_div(p.schedule.most_tiles, Listing::kWarps)),
                                    Listing::kWarps * kWarpLanes};
      own.launch(list_tiles, warp_for_each_tile, Listing{p.schedule, RowGroups(problem_, arguments)});
    }
    own.launch(entry_, grid_, p);
  }

 private:
  Problem problem_;
  /// The problem as the epilogue sees it.
  Problem finish_;
  Product product_;
  Grid grid_;
  Entry entry_;
};

class Tma final : public RankedFamily<Options> {
 public:
  explicit Tma(const Hardware& hardware) : RankedFamily(hardware, kUsualProposals) {}

  [[nodiscard]] FamilyInfo info() const override {
    return {"tma", 1,
            "fused GEMMs of aligned factors, convolutions of inputs with channels last, and transposed ones whose "
            "filter is their stride"};
  }
  [[nodiscard]] bool takes_compound() const override { return true; }

 private:
  static constexpr std::size_t kUsualProposals = 14;

  [[nodiscard]] std::vector<Modelled> models(const Problem& problem) const override {
    const auto product = cast_problem(problem);
    std::vector<Modelled> all;
    for (std::size_t tile = 0; product && tile < kTileShapes.size(); ++tile) {
      if (!has_kernel(kTileShapes[tile], size_of(problem.a().dtype), product->form)) continue;
      for (const bool takes_turns : {true, false}) {
        for (const int cluster : {1, 2}) {
          // A cluster shares the right factor's tiles, and windows cannot be shared.
          if (cluster > 1 && product->parameters.has_windows_on_right) continue;
          const Options options{tile, takes_turns, cluster};
          if (options.rows() > BoxedTensor::kLongestBox) continue;
          all.push_back({options, model_us(problem, *product, options, hardware())});
        }
      }
    }
    return all;
  }

  [[nodiscard]] double with_memory_us(double model_us, const Problem& problem, const Rates& rates) const override {
    constexpr double kMemorySlowdown = 1.2;
    // Part of its start hides behind the kernel ahead.
    constexpr double kShareOfLaunch = 0.7;
    return std::hypot(model_us, kMemorySlowdown * memory_us(problem, rates)) + throttling_us(problem, rates) +
           kShareOfLaunch * rates.launch_us;
  }

  [[nodiscard]] std::unique_ptr<Kernel> make_kernel(CudaStream& stream, const Problem& problem,
                                                    const Options& options) const override {
    return std::make_unique<TmaKernel>(stream, problem, cast_problem(problem).value(), options);
  }
};

}  // namespace
}  // namespace tma

std::unique_ptr<KernelFamily> make_tma(const Hardware& hardware) { return std::make_unique<tma::Tma>(hardware); }

}  // namespace fkq::cuda
