#include "daemon/protocol/tensor_source.h"

#include "kernels/element/fill.h"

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
  for (const Destination& destination : work.destinations) {
    if (const auto* passed = std::get_if<Passed>(&destination)) usable_file("out", files, passed->descriptor);
  }
}

void read_values(const File& file, std::int64_t offset, DType stored, DType dtype, std::int64_t count, void* to) {
  std::vector<std::byte> raw(stored == dtype ? 0 : count * size_of(stored));
  file.read_at(offset, raw.empty() ? to : raw.data(), count * size_of(stored));
  if (!raw.empty()) convert(stored, raw.data(), dtype, to, count);
}

std::vector<std::byte> load_input(const Work& work, int role, const Files& files) {
  const Operand& operand = *work.problem.inputs[role];
  std::vector<std::byte> bytes(operand.bytes());
  if (const auto* generated = std::get_if<Generated>(&work.sources[role])) {
    const Fill fill(work.problem, role, bytes.data(), generated->seed);
    for (std::int64_t number = 0; number < fill.walk.count; ++number) fill.write(number);
  } else if (const auto* literal = std::get_if<Literal>(&work.sources[role])) {
    convert(DType::fp64, literal->values.data(), operand.dtype, bytes.data(), operand.span());
  } else {
    const auto& passed = std::get<Passed>(work.sources[role]);
    read_values(files.at(passed.descriptor), passed.offset, passed.dtype, operand.dtype, operand.span(), bytes.data());
  }
  return bytes;
}

}  // namespace fkq
