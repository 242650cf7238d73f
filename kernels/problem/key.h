// How a problem is told from every other, in caches and on disk.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "kernels/problem/problem.h"

namespace fkq {

/// A sequence of fields, each a tag byte and LEB128 numbers. A field at its default is left out, so adding one
/// keeps the bytes of every problem that does not use it. Stores depend on these bytes: they never change.
std::string canonical_bytes(const Problem& problem);

/// XXH3 of `bytes`, as 16 hexadecimal digits. Lookups compare the bytes too, so a collision is harmless.
std::string key_of(std::string_view bytes);

inline std::string key_of(const Problem& problem) { return key_of(canonical_bytes(problem)); }

}  // namespace fkq
