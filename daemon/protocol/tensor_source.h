// The values of a job's inputs, in the types that its problem has.
#pragma once

#include "daemon/protocol/file.h"
#include "kernels/problem/job.h"

namespace fkq {

/// Refuses a job whose descriptors are missing, too short, or anything but regular files.
void require_usable_files(const Work& work, const Files& files);

/// Reads `count` elements of a literal or passed input, from element `first` in memory order, rounding if need be.
void read_input(const Work& work, int role, const Files& files, std::int64_t first, std::int64_t count, void* to);

/// The whole of an input of any kind.
std::vector<std::byte> load_input(const Work& work, int role, const Files& files);

}  // namespace fkq
