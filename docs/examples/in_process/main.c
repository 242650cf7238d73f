/* A linear layer on a tuned plan, without a daemon. The first run searches, and later ones find its choice.
 * On a GPU, open "cuda:0", allocate with cudaMalloc, and pass a stream. */
#include <fkq/fkq.h>
#include <stdio.h>
#include <stdlib.h>

enum { kTokens = 16, kInputs = 64, kOutputs = 48 };

static const char* const kJob =
    "{\"op\": \"gemm\", \"a\": [16, 64], \"b\": {\"shape\": [48, 64], \"constant\": true}, \"trans_b\": true,"
    " \"bias\": [48], \"activation\": \"relu\", \"tune\": \"now\"}";

static void require(const fkq_error* error) {
  if (error == NULL) return;
  fprintf(stderr, "%s: %s\n", error->code, error->message);
  exit(EXIT_FAILURE);
}

static void* allocate(size_t bytes) { return aligned_alloc(256, (bytes + 256) / 256 * 256); }

static float* small_integers(int count) {
  float* values = allocate(count * sizeof(float));
  for (int i = 0; i < count; ++i) values[i] = (float)(i % 7 - 3);
  return values;
}

int main(void) {
  fkq_context* context = NULL;
  require(fkq_open("cpu", &context));
  require(fkq_use_daemon(context, NULL));
  require(fkq_keep_choices(context, NULL));
  fkq_plan* plan = NULL;
  require(fkq_build(context, kJob, NULL, &plan));
  puts(fkq_describe(plan));

  float* x = small_integers(kTokens * kInputs);
  float* weights = small_integers(kOutputs * kInputs);
  float* bias = small_integers(kOutputs);
  void* y = allocate(sizeof(float) * kTokens * kOutputs);
  const fkq_arguments arguments = {.a = x,
                                   .b = weights,
                                   .bias = bias,
                                   .out = &y,
                                   .workspace = allocate(fkq_workspace_bytes(plan)),
                                   .prepared = allocate(fkq_prepared_bytes(plan))};
  require(fkq_prepare(plan, &arguments, NULL));
  require(fkq_launch(plan, &arguments, NULL));

  int wrong = 0;
  for (int i = 0; i < kTokens * kOutputs; ++i) {
    float sum = bias[i % kOutputs];
    for (int k = 0; k < kInputs; ++k) sum += x[i / kOutputs * kInputs + k] * weights[i % kOutputs * kInputs + k];
    wrong += ((float*)y)[i] != (sum > 0 ? sum : 0);
  }
  printf("%d of %d outputs are wrong\n", wrong, kTokens * kOutputs);
  fkq_release(plan);
  fkq_close(context);
  return wrong == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
