#include "daemon/protocol/tensor_source.h"

#include "kernels/element/fill.h"
#include "kernels/problem/names.h"

namespace fkq {
namespace {

const File& usable_file(std::string_view key, const Files& files, std::size_t descriptor) {
  if (descriptor >= files.size()) {
    fail(Code::invalid_job, "{} has fd {}, but {} descriptor(s) came with the job", key, descriptor, files.size());
  }
  if (!files[descriptor].is_regular())
    fail(Code::bad_file, "{} has fd {}, which is not a regular file", key, descriptor);
  return files[descriptor];
}

}  // namespace

void require_usable_files(const Work& work, const Files& files) {
  for (int role = 0; role < kRoleCount; ++role) {
    const auto* passed = std::get_if<Passed>(&work.sources[role]);
    if (passed == nullptr) continue;
    const std::string_view key = role_name(work.problem.op, role);
    const std::int64_t size = usable_file(key, files, passed->descriptor).size();
    const std::int64_t needed = passed->offset + work.problem.inputs[role]->span() * size_of(passed->dtype);
    if (size < needed) fail(Code::bad_file, "{} needs {} bytes, but its file has {}", key, needed, size);
  }
  for (const int descriptor : work.destinations) usable_file("out", files, descriptor);
}

void read_input(const Work& work, int role, const Files& files, std::int64_t first, std::int64_t count, void* to) {
  const DType dtype = work.problem.inputs[role]->dtype;
  if (const auto* literal = std::get_if<Literal>(&work.sources[role])) {
    convert(DType::fp64, literal->values.data() + first, dtype, to, count);
    return;
  }
  const auto& passed = std::get<Passed>(work.sources[role]);
  const std::int64_t width = size_of(passed.dtype);
  std::vector<std::byte> stored(passed.dtype == dtype ? 0 : count * width);
  try {
    files.at(passed.descriptor)
        .read_at(passed.offset + first * width, stored.empty() ? to : stored.data(), count * width);
  } catch (const Error& error) {
    fail(error.code(), "{}: {}", role_name(work.problem.op, role), error.what());
  }
  if (!stored.empty()) convert(passed.dtype, stored.data(), dtype, to, count);
}

std::vector<std::byte> load_input(const Work& work, int role, const Files& files) {
  const Operand& operand = *work.problem.inputs[role];
  std::vector<std::byte> bytes(operand.bytes());
  if (const auto* generated = std::get_if<Generated>(&work.sources[role])) {
    const Fill fill(work.problem, role, bytes.data(), generated->seed);
    for (std::int64_t number = 0; number < fill.walk.count; ++number) fill.write(number);
  } else {
    read_input(work, role, files, 0, operand.span(), bytes.data());
  }
  return bytes;
}

}  // namespace fkq
