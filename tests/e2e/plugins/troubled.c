/* A plugin with whichever trouble its macros give it. Without any, it is a right but slow fp32 GEMM for the CPU, which
 * takes a bias and a split output. */
#include <fkq/plugin.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#ifndef NAME
#define NAME "troubled"
#endif
#ifndef ABI
#define ABI FKQ_PLUGIN_ABI
#endif
#ifndef DEVICE
#define DEVICE FKQ_CPU
#endif
#ifndef KERNELS
#define KERNELS 1
#endif
#ifndef ON_LOAD
#define ON_LOAD
#endif
#ifndef ON_OFFER
#define ON_OFFER
#endif
#ifndef FLAGS
#define FLAGS FKQ_TAKES_SPLIT
#endif
#ifndef ON_PREPARE
#define ON_PREPARE
#endif
#ifndef ON_LAUNCH
#define ON_LAUNCH
#endif
#ifndef AFTER_LAUNCH
#define AFTER_LAUNCH
#endif

static void crash(void) { raise(SIGSEGV); }

static void hang(void) {
  for (;;) pause();
}

/* Whether this process is the one that tries plugins out. */
static int is_being_vetted(void) {
  char words[4096] = {0};
  FILE* file = fopen("/proc/self/cmdline", "r");
  const int has_words = fread(words, 1, sizeof words - 1, file) > 0;
  fclose(file);
  return has_words && strcmp(words + strlen(words) + 1, "vet") == 0;
}

__attribute__((constructor)) static void on_load(void) { ON_LOAD; }

static void offer(const fkq_problem* problem, const fkq_device* device, fkq_offers* offers) {
  ON_OFFER;
  for (int number = 0; number < KERNELS; ++number) {
    const fkq_setting setting = {"number", number};
    offers->add(offers, &(fkq_kernel){&setting, 1});
  }
}

static float* at(const fkq_tensor* tensor, int64_t row, int64_t column) {
  return (float*)tensor->data + row * tensor->strides[0] + column * tensor->strides[1];
}

static const char* prepare(const fkq_call* call) {
  ON_PREPARE;
  return NULL;
}

static const char* launch(const fkq_call* call) {
  const fkq_tensor* a = fkq_find_tensor(call->problem, "a");
  const fkq_tensor* b = fkq_find_tensor(call->problem, "b");
  const fkq_tensor* bias = fkq_find_tensor(call->problem, "bias");
  const fkq_operand* out = fkq_find_operand(call->problem, "out");
  ON_LAUNCH;
  int64_t n = 0;
  for (const fkq_tensor* part = out->tensors; part != out->tensors + out->count; ++part) {
    for (int64_t column = 0; column < part->shape[1]; ++column, ++n) {
      for (int64_t m = 0; m < part->shape[0]; ++m) {
        double sum = 0;
        for (int64_t k = 0; k < a->shape[1]; ++k) sum += (double)*at(a, m, k) * *at(b, k, n);
        *at(part, m, column) = (float)(call->alpha * sum + (bias != NULL ? *at(bias, m, n) : 0));
      }
    }
  }
  AFTER_LAUNCH;
  return NULL;
}

const fkq_plugin* fkq_plugin_entry(void) {
  static const fkq_family kFamily = {NAME,     "for tests", FKQ_GEMM, DEVICE,  FKQ_ANY_LAYOUT, FKQ_FP32,
                                     FKQ_FP32, FLAGS,       offer,    prepare, launch};
  static const fkq_plugin kPlugin = {ABI, 1, &kFamily};
  return &kPlugin;
}
