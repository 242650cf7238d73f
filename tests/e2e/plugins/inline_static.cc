// A plugin whose only kernel fails with a message from a static that GCC marks as unique in the process.
#include <fkq/plugin.h>

#ifndef VERSION
#define VERSION 1
#endif

inline const char* message() {
  static const char* text = VERSION == 1 ? "this is version 1" : "this is version 2";
  return text;
}

const fkq_plugin* fkq_plugin_entry() {
  const auto offer = [](const fkq_problem*, const fkq_device*, fkq_offers* offers) {
    const fkq_kernel kernel{};
    offers->add(offers, &kernel);
  };
  const auto launch = [](const fkq_call*) { return message(); };
  static const fkq_family kFamily = {"versioned", "", FKQ_GEMM, FKQ_CPU, FKQ_NN, FKQ_FP32,
                                     FKQ_FP32,    0,  offer,    nullptr, launch};
  static const fkq_plugin kPlugin = {FKQ_PLUGIN_ABI, 1, &kFamily};
  return &kPlugin;
}
