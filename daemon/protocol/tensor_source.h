// The values of a job's inputs, in the types that its problem has.
#pragma once

#include "kernels/job/job.h"
#include "store/file/file.h"

namespace fkq {

/// Refuses a job whose descriptors are missing, too short, or anything but regular files.
void require_usable_files(const Work& work, const Files& files);

/// Reads `count` values of type `stored` that start at `offset`, and writes them as `dtype`, rounding if need be.
void read_values(const File& file, std::int64_t offset, DType stored, DType dtype, std::int64_t count, void* to);

/// The whole of an input that is generated, written out or passed.
std::vector<std::byte> load_input(const Work& work, int role, const Files& files);

}  // namespace fkq
