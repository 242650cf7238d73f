// fp16 or bf16 activations by int8 weights: which problems the kernels take, and their launch.
#include <cuda_runtime_api.h>
#include <fkq/plugin.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <optional>
#include <string_view>

#include "candidates.h"
#include "kernels.h"

namespace int8_weights {
namespace {

/// Keeps the kernels' offsets along an axis within an int.
constexpr std::int64_t kLongestAxis = 1 << 29;
/// How much of the weights to fetch before the kernel ahead has ended. More would delay the first stages.
constexpr int kEarlyBytes = 4 << 20;
constexpr int kCacheLineBytes = 128;

/// A tensor's last two axes.
struct Matrix {
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t row_stride;
  std::int64_t column_stride;

  explicit Matrix(const fkq_tensor& tensor)
      : rows(tensor.shape[tensor.rank - 2]),
        columns(tensor.shape[tensor.rank - 1]),
        row_stride(tensor.strides[tensor.rank - 2]),
        column_stride(tensor.strides[tensor.rank - 1]) {}
};

bool is_writable(int dtype) { return dtype == FKQ_FP32 || dtype == FKQ_FP16 || dtype == FKQ_BF16; }
bool is_readable(int dtype) { return is_writable(dtype) || dtype == FKQ_FP64; }

enum class Along : std::uint8_t { rows, columns };

/// Empty if the kernels cannot read it.
std::optional<Vector> vector_of(const fkq_problem* problem, const char* name, Along along) {
  const fkq_tensor* tensor = fkq_find_tensor(problem, name);
  if (tensor == nullptr) return Vector{};
  const Matrix matrix(*tensor);
  const std::int64_t stride = along == Along::rows ? matrix.row_stride : matrix.column_stride;
  const std::int64_t other_stride = along == Along::rows ? matrix.column_stride : matrix.row_stride;
  if (other_stride != 0 || !is_readable(tensor->dtype)) return std::nullopt;
  return Vector{.data = tensor->data, .stride = stride, .dtype = tensor->dtype};
}

/// Problems may gain operands, and one that is passed over would mean a wrong result.
bool has_only_known_operands(const fkq_problem* problem) {
  constexpr std::array<std::string_view, 6> kKnown = {"a", "b", "out", "scale_a", "scale_b", "bias"};
  return std::all_of(problem->operands, problem->operands + problem->operand_count,
                     [&](const fkq_operand& operand) { return std::ranges::count(kKnown, operand.name) > 0; });
}

/// Empty if the kernels do not solve the problem. fkq may still bring it here, padded or without its epilogue.
std::optional<Product> product_of(const fkq_problem* problem) {
  const fkq_attribute* activation = fkq_find_attribute(problem, "activation");
  if (activation != nullptr && std::string_view(activation->text) != "identity") return std::nullopt;
  if (!has_only_known_operands(problem)) return std::nullopt;

  const fkq_tensor& a = *fkq_find_tensor(problem, "a");
  const fkq_tensor& b = *fkq_find_tensor(problem, "b");
  const fkq_tensor& out = *fkq_find_tensor(problem, "out");
  const bool is_batched = std::any_of(out.shape, out.shape + out.rank - 2, [](std::int64_t size) { return size != 1; });
  if (is_batched || !is_writable(out.dtype)) return std::nullopt;

  const std::int64_t m = Matrix(out).rows;
  const std::int64_t n = Matrix(out).columns;
  const std::int64_t k = Matrix(a).columns;
  if (std::min({m, n, k}) == 0 || std::max({m, n, k}) > kLongestAxis) return std::nullopt;

  const std::int64_t activations_pitch = 2 * Matrix(a).row_stride;
  const std::int64_t weights_pitch = Matrix(b).column_stride;
  if ((k | activations_pitch | weights_pitch | a.alignment | b.alignment) % kChunkBytes != 0) return std::nullopt;

  const auto row_scales = vector_of(problem, "scale_a", Along::rows);
  const auto column_scales = vector_of(problem, "scale_b", Along::columns);
  const auto bias = vector_of(problem, "bias", Along::columns);
  if (!row_scales || !column_scales || !bias) return std::nullopt;

  return Product{.activations = static_cast<const std::byte*>(a.data),
                 .weights = static_cast<const std::byte*>(b.data),
                 .out = out.data,
                 .activations_pitch_bytes = activations_pitch,
                 .weights_pitch_bytes = weights_pitch,
                 .out_pitch = Matrix(out).row_stride,
                 .row_scales = *row_scales,
                 .column_scales = *column_scales,
                 .bias = *bias,
                 .out_dtype = out.dtype,
                 .m = static_cast<int>(m),
                 .n = static_cast<int>(n),
                 .k = static_cast<int>(k)};
}

void offer(const fkq_problem* problem, const fkq_device* device, fkq_offers* offers) {
  const auto product = product_of(problem);
  if (!product) return;
  for (const auto& [tiling, split, stages] : candidates_for(*product, *device)) {
    const std::array<fkq_setting, 5> settings = {{{"rows", tiling.rows},
                                                  {"columns", tiling.columns},
                                                  {"depth", tiling.depth},
                                                  {"split", split},
                                                  {"stages", stages}}};
    const fkq_kernel kernel{.settings = settings.data(), .setting_count = settings.size()};
    offers->add(offers, &kernel);
  }
}

/// Whether a launch may start while the kernel ahead is ending. The variable is the one that fkq's own kernels heed.
bool overlaps_launches(const fkq_device& device) {
  static const bool is_forbidden = std::getenv("FKQ_NO_OVERLAP") != nullptr;
  return has_clusters_and_overlap(device.compute_capability) && !is_forbidden;
}

const char* enqueue(const fkq_call& call, const void* kernel, cudaLaunchConfig_t config, Product product) {
  std::array<cudaLaunchAttribute, 2> attributes{};
  config.attrs = attributes.data();
  if (overlaps_launches(*call.device)) {
    cudaLaunchAttribute& overlap = attributes[config.numAttrs++];
    overlap.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    overlap.val.programmaticStreamSerializationAllowed = 1;
  }
  if (config.gridDim.z > 1) {
    cudaLaunchAttribute& cluster = attributes[config.numAttrs++];
    cluster.id = cudaLaunchAttributeClusterDimension;
    cluster.val.clusterDim = {1, 1, config.gridDim.z};
  }
  // The limit is shared by all threads that launch this kernel, so they all ask for the same.
  cudaError_t status =
      cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, call.device->shared_bytes);
  void* argument = &product;
  if (status == cudaSuccess) status = cudaLaunchKernelExC(&config, kernel, &argument);
  return status == cudaSuccess ? nullptr : cudaGetErrorString(status);
}

const char* launch(const fkq_call* call) {
  const auto setting = [&](const char* name) { return static_cast<int>(fkq_setting_or(call->kernel, name, 0)); };
  const auto* tiling = std::ranges::find_if(kTilings, [&](const Tiling& one) {
    return one.rows == setting("rows") && one.columns == setting("columns") && one.depth == setting("depth");
  });
  auto product = product_of(call->problem);
  if (!product || tiling == kTilings.end()) return "this kernel was not offered for this problem";

  const int split = setting("split");
  product->alpha = static_cast<float>(call->alpha);
  product->share = tiling->share(product->k, split);
  product->stages = setting("stages");
  if (overlaps_launches(*call->device)) {
    product->early_bytes = kEarlyBytes / split / product->n / kCacheLineBytes * kCacheLineBytes;
  }
  const cudaLaunchConfig_t config{
      .gridDim = dim3(ceil_div(product->n, tiling->columns), ceil_div(product->m, tiling->rows), split),
      .blockDim = dim3(tiling->threads()),
      .dynamicSmemBytes = static_cast<std::size_t>(tiling->shared_bytes(product->m, product->stages)),
      .stream = static_cast<cudaStream_t>(call->stream)};
  const int dtype = fkq_find_tensor(call->problem, "a")->dtype;
  return enqueue(*call, kernel_for(dtype, tiling - kTilings.begin()), config, *product);
}

constexpr fkq_family family(const char* name, const char* summary, fkq_dtype activations) {
  return {.name = name,
          .summary = summary,
          .op = FKQ_GEMM,
          .device_kind = FKQ_CUDA,
          .layout = FKQ_NT,
          .a_dtype = activations,
          .b_dtype = FKQ_INT8,
          .offer = offer,
          .launch = launch};
}

constexpr std::array kFamilies = {
    family("int8_weights_fp16", "fp16 activations by int8 weights, widened in registers", FKQ_FP16),
    family("int8_weights_bf16", "bf16 activations by int8 weights, widened in registers", FKQ_BF16),
};
constexpr fkq_plugin kPlugin{.abi = FKQ_PLUGIN_ABI, .family_count = kFamilies.size(), .families = kFamilies.data()};

}  // namespace
}  // namespace int8_weights

const fkq_plugin* fkq_plugin_entry() { return &int8_weights::kPlugin; }
