/* An fp32 GEMM for the CPU, which sums a strip of each row of the output at a time. fkq races three widths. */
#include <fkq/plugin.h>

static void offer(const fkq_problem* problem, const fkq_device* device, fkq_offers* offers) {
  (void)device;
  const fkq_tensor* out = fkq_find_tensor(problem, "out");
  /* Only a, b and out, and no activation. Given more, fkq asks again about the bare product. */
  const int is_bare =
      problem->operand_count == 3 && strcmp(fkq_find_attribute(problem, "activation")->text, "identity") == 0;
  if (!is_bare || out->rank != 2 || out->dtype != FKQ_FP32) return;
  for (int64_t width = 16; width <= 256; width *= 4) {
    const fkq_setting setting = {"width", width};
    const fkq_kernel kernel = {.settings = &setting, .setting_count = 1, .workspace_bytes = width * sizeof(float)};
    offers->add(offers, &kernel);
  }
}

static const char* launch(const fkq_call* call) {
  const fkq_tensor* a = fkq_find_tensor(call->problem, "a");
  const fkq_tensor* b = fkq_find_tensor(call->problem, "b");
  const fkq_tensor* out = fkq_find_tensor(call->problem, "out");
  const int64_t width = fkq_setting_or(call->kernel, "width", 0);
  float* sums = call->workspace;

  for (int64_t first = 0; first < out->shape[1]; first += width) {
    const int64_t count = out->shape[1] - first < width ? out->shape[1] - first : width;
    for (int64_t row = 0; row < out->shape[0]; ++row) {
      memset(sums, 0, count * sizeof(float));
      for (int64_t k = 0; k < a->shape[1]; ++k) {
        const float factor = ((const float*)a->data)[row * a->strides[0] + k];
        const float* strip = (const float*)b->data + k * b->strides[0] + first;
        for (int64_t column = 0; column < count; ++column) sums[column] += factor * strip[column];
      }
      float* results = (float*)out->data + row * out->strides[0] + first;
      for (int64_t column = 0; column < count; ++column) results[column] = (float)call->alpha * sums[column];
    }
  }
  return NULL;
}

static const fkq_family kStrips = {.name = "strips",
                                   .summary = "the example: fp32 products in strips of columns",
                                   .op = FKQ_GEMM,
                                   .device_kind = FKQ_CPU,
                                   .layout = FKQ_NN,
                                   .a_dtype = FKQ_FP32,
                                   .b_dtype = FKQ_FP32,
                                   .offer = offer,
                                   .launch = launch};

const fkq_plugin* fkq_plugin_entry(void) {
  static const fkq_plugin kPlugin = {.abi = FKQ_PLUGIN_ABI, .family_count = 1, .families = &kStrips};
  return &kPlugin;
}
