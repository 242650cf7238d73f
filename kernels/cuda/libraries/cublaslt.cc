// The cuBLASLt family: the library's heuristics, and the algorithms next to the one that did best.
#include <algorithm>
#include <map>
#include <mutex>

#include "kernels/cuda/common/families.h"
#include "kernels/cuda/libraries/cublaslt_matmul.h"

namespace fkq::cuda {
namespace {

class CublasltKernel final : public Kernel {
 public:
  CublasltKernel(CudaStream& stream, const Problem& problem, const Settings& settings) : matmul_(problem) {
    const auto algorithm = matmul_.algorithm(stream, settings);
    if (!algorithm) fail(Code::unsupported, "cuBLASLt does not offer this algorithm for this problem");
    algorithm_ = *algorithm;
  }

  [[nodiscard]] std::int64_t workspace_bytes() const override {
    return static_cast<std::int64_t>(algorithm_.workspace);
  }

  void launch(Stream& stream, const Arguments& arguments) const override {
    const std::scoped_lock lock(mutex_);
    matmul_.run(CudaStream::from(stream), algorithm_, arguments);
  }

 private:
  mutable std::mutex mutex_;
  mutable Matmul matmul_;
  Matmul::Algorithm algorithm_;
};

/// `settings` with some of them changed. One at 0 is left out, as in the library's own picks.
Settings changed(Settings settings, const Settings& changes) {
  constexpr std::array<std::string_view, 9> kOrder = {"algo",    "tile",      "stages",  "cluster", "option",
                                                      "split_k", "reduction", "swizzle", "inner"};
  for (const Setting& change : changes) {
    std::erase_if(settings, [&](const Setting& setting) { return setting.name == change.name; });
    if (change.value != 0) settings.push_back(change);
  }
  std::ranges::sort(settings, {}, [&](const Setting& setting) { return std::ranges::find(kOrder, setting.name); });
  return settings;
}

std::vector<std::int32_t> capability(const cublasLtMatmulAlgo_t& algo, cublasLtMatmulAlgoCapAttributes_t which) {
  std::size_t bytes = 0;
  if (cublasLtMatmulAlgoCapGetAttribute(&algo, which, nullptr, 0, &bytes) != CUBLAS_STATUS_SUCCESS || bytes == 0)
    return {};
  std::vector<std::int32_t> values(bytes / sizeof(std::int32_t));
  check(cublasLtMatmulAlgoCapGetAttribute(&algo, which, values.data(), bytes, &bytes), "asking about an algorithm");
  return values;
}

/// How many times as long the arithmetic takes if only the kernels of older GPUs are left to the library. That is so
/// with misaligned rows, and with 8-bit factors that do not run along k.
std::optional<double> slowdown_of_older_kernels(const Problem& problem, const Orientation& orientation) {
  constexpr double kOfEightBits = 11;
  constexpr double kOfAlignedWords = 3.7;
  constexpr double kOfSingleValues = 6.4;
  const int width = size_of(problem.a().dtype);
  if (width == 1 && (!orientation.a.row_major || orientation.b.row_major)) return kOfEightBits;
  const int alignment = orientation.alignment(problem);
  if (alignment >= kFullAlignment || (width > 2 && !problem.allow_tf32)) return std::nullopt;
  return alignment >= 4 ? kOfAlignedWords : kOfSingleValues;
}

/// A block of threads goes through its terms in order, however few blocks there are. Long sums are split among blocks,
/// but the older kernels do that only so far, and not in a batch.
double summing_us(const Problem& problem, bool has_older_kernels, bool is_batch) {
  constexpr double kUsPerTerm = 0.0015;
  constexpr double kMostTermsOfBlock = 2048;
  constexpr double kOlderUsPerTerm = 0.018;
  constexpr double kMostOlderSplits = 64;
  const auto terms = static_cast<double>(problem.depth());
  const double usual = std::min(terms, kMostTermsOfBlock) * kUsPerTerm;
  if (!has_older_kernels) return usual;
  return std::max(usual, terms * kOlderUsPerTerm / (is_batch ? 1 : kMostOlderSplits));
}

/// Those do not hide their loads well. A product with a vector has kernels of its own.
bool has_plain_fp32_tiles(const Problem& problem) {
  return problem.a().dtype == DType::fp32 && !problem.allow_tf32 && problem.out.size(-2) > 1 &&
         problem.out.size(-1) > 1;
}

double padding_of_rows(const Problem& problem) {
  constexpr double kLeastTileRows = 32;
  return std::max(kLeastTileRows / static_cast<double>(problem.out.size(-2)), 1.0);
}

double first_pick_us(const Problem& problem, const Orientation& orientation, const Rates& rates) {
  constexpr double kMemorySlowdown = 1.15;
  constexpr double kOlderMemorySlowdown = 2;
  constexpr double kNarrowSlowdown = 1.1;
  constexpr double kWideSlowdown = 1.7;
  constexpr double kQuickStartUs = 1.5;
  constexpr double kSlowStartUs = 2.5;
  // However small a matrix is, it takes a block of threads.
  constexpr double kMatricesPerUs = 750;
  const bool is_wide = size_of(problem.a().dtype) > 2;
  const auto older = slowdown_of_older_kernels(problem, orientation);
  const double slowdown = older.value_or(is_wide ? kWideSlowdown : kNarrowSlowdown);
  const auto matrices = static_cast<double>(product(Dims(problem.out.shape.begin(), problem.out.shape.end() - 2)));
  const double memory = (older ? kOlderMemorySlowdown : kMemorySlowdown) * memory_us(problem, rates);
  const double arithmetic = slowdown * arithmetic_us(problem, rates);
  const double working =
      has_plain_fp32_tiles(problem) ? memory + padding_of_rows(problem) * arithmetic : std::max(memory, arithmetic);
  const double busy =
      std::max({working, summing_us(problem, older.has_value(), matrices > 1), matrices / kMatricesPerUs});
  return busy + rates.launch_us + (older || is_wide ? kSlowStartUs : kQuickStartUs);
}

class Cublaslt final : public KernelFamily {
 public:
  explicit Cublaslt(const Hardware& hardware)
      : multiprocessors_(hardware.multiprocessors), is_hopper_(hardware.is_hopper) {}

  [[nodiscard]] FamilyInfo info() const override { return {"cublaslt", 1, "NVIDIA's GEMM algorithms"}; }
  [[nodiscard]] bool is_library() const override { return true; }
  [[nodiscard]] bool takes_compound() const override { return is_hopper_; }

  [[nodiscard]] std::optional<double> estimate_us(const Problem& problem, const Rates& rates) const override {
    const auto orientation = Orientation::of(problem);
    if (!orientation) return std::nullopt;
    return first_pick_us(problem, *orientation, rates);
  }

  [[nodiscard]] std::vector<Settings> propose(Stream& stream, const Problem& problem, Tune effort) const override {
    return Matmul(problem).heuristics(CudaStream::from(stream), effort == Tune::exhaustive ? 64 : 8);
  }

  [[nodiscard]] std::vector<Settings> vary(Stream& stream, const Problem& problem, const Settings& good,
                                           Tune effort) const override {
    const Matmul matmul(problem);
    const auto algorithm = matmul.algorithm(CudaStream::from(stream), good);
    if (!algorithm) return {};
    const bool is_deep = effort == Tune::exhaustive;
    std::vector<Settings> neighbours;
    const auto offer = [&](const Settings& changes) {
      Settings settings = changed(good, changes);
      if (!matmul.algorithm(CudaStream::from(stream), settings)) return false;
      neighbours.push_back(std::move(settings));
      return true;
    };

    const auto options = capability(algorithm->algo, CUBLASLT_ALGO_CAP_CUSTOM_OPTION_MAX);
    const int last_option = std::min(options.empty() ? 0 : options[0], is_deep ? 31 : 7);
    for (int option = 0; option <= last_option; ++option) offer({{"option", option}});
    if (setting_or(good, "cluster", 0) != 0) {
      for (const auto cluster :
           {CUBLASLT_CLUSTER_SHAPE_1x1x1, CUBLASLT_CLUSTER_SHAPE_2x1x1, CUBLASLT_CLUSTER_SHAPE_1x2x1,
            CUBLASLT_CLUSTER_SHAPE_2x2x1, CUBLASLT_CLUSTER_SHAPE_4x1x1, CUBLASLT_CLUSTER_SHAPE_1x4x1}) {
        offer({{"cluster", cluster}});
      }
    }
    int tiles_left = is_deep ? 200 : 8;
    for (const int tile : ranked_tiles(matmul, algorithm->algo, problem, setting_or(good, "split_k", 1))) {
      // Not every tile comes with every option.
      for (int option = -1; tiles_left > 0 && option <= last_option; ++option) {
        if (!offer({{"tile", tile}, {"option", option < 0 ? setting_or(good, "option", 0) : option}})) continue;
        --tiles_left;
        break;
      }
    }
    offer({{"split_k", 0}, {"reduction", 0}});
    for (const int pieces : is_deep ? std::vector{2, 3, 4, 6, 8, 16, 32} : std::vector{2, 4}) {
      offer({{"split_k", pieces}, {"reduction", CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE}});
    }
    if (is_deep) {
      for (const int stages : capability(algorithm->algo, CUBLASLT_ALGO_CAP_STAGES_IDS)) offer({{"stages", stages}});
      offer({{"swizzle", 1}});
    }
    return neighbours;
  }

  [[nodiscard]] std::unique_ptr<Kernel> build(Stream& stream, const Problem& problem,
                                              const KernelSpec& spec) const override {
    return std::make_unique<CublasltKernel>(CudaStream::from(stream), problem, spec.settings);
  }

 private:
  /// The algorithm's tiles, by the time of their last wave: each multiprocessor either multiplies or waits for loads.
  [[nodiscard]] std::vector<std::int32_t> ranked_tiles(const Matmul& matmul, const cublasLtMatmulAlgo_t& algo,
                                                       const Problem& problem, std::int64_t split_k) const {
    static const std::map<int, std::pair<std::int64_t, std::int64_t>> kSizes = {
#include "cublaslt_tiles.inc"
    };
    const auto size = matmul.size();
    const std::int64_t copies =
        product(problem.out.shape) / size.first / size.second * std::max<std::int64_t>(split_k, 1);
    auto tiles = capability(algo, CUBLASLT_ALGO_CAP_TILE_IDS);
    std::erase_if(tiles, [](int tile) { return !kSizes.contains(tile); });
    std::ranges::stable_sort(tiles, {}, [&](int tile) {
      const auto [rows, columns] = kSizes.at(tile);
      const std::int64_t count = ceil_div(size.first, rows) * ceil_div(size.second, columns) * copies;
      return ceil_div(count, multiprocessors_) *
             (std::max(rows * columns, 64 * (rows + columns)) + 16 * (rows + columns));
    });
    return tiles;
  }

  std::int64_t multiprocessors_;
  bool is_hopper_;
};

}  // namespace

std::string cublaslt_version() {
  const std::size_t version = cublasLtGetVersion();
  return fmt::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

std::unique_ptr<KernelFamily> make_cublaslt(const Hardware& hardware) { return std::make_unique<Cublaslt>(hardware); }

}  // namespace fkq::cuda
