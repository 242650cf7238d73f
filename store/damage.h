// What becomes of a store that cannot be read.
#pragma once

#include <filesystem>
#include <vector>

#include "kernels/problem/error.h"

namespace fkq {

/// Unlike a full disk, it does not pass.
class Damage : public Error {
 public:
  explicit Damage(const std::string& message) : Error(Code::store_fault, message) {}
};

/// Renames `path` to PATH.damaged-TIME, and with it the files whose names add one of `suffixes`. Nothing is deleted.
void move_aside(const std::filesystem::path& path, const Damage& damage, const std::vector<std::string>& suffixes = {});

}  // namespace fkq
