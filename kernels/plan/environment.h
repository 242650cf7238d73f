// What a device says of itself, and of its kernel families.
#pragma once

#include <string>

#include "kernels/operations/operation.h"

namespace fkq {

/// Everything outside a problem that its best plan depends on. Devices with equal environments share choices.
struct Environment {
  std::string model;
  /// Multiprocessors, or a CPU's threads.
  int units = 0;
  /// Such as "cuda 13.0, cublaslt 13.1.0, cudnn 9.19.0".
  std::string libraries;

  bool operator==(const Environment&) const = default;
};

std::string describe(const Environment& environment);

struct FamilyInfo {
  std::string name;
  /// Raise it when a stored plan would mean something else, or run differently enough to deserve a new search.
  int version = 1;
  std::string summary;
  /// Its library's file name and hash, such as "tiles.so#9f2c41d07be3a655". Empty for a built-in family.
  std::string plugin;
  /// What a plugin's family is for.
  Op op = Op::gemm;
  DType a_dtype = DType::fp32;
  DType b_dtype = DType::fp32;

  [[nodiscard]] bool is_plugin_for(const Problem& problem) const;
  bool operator==(const FamilyInfo&) const = default;
};

}  // namespace fkq
