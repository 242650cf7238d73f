#include "daemon/worker/staging.h"

#include <algorithm>

#include "daemon/protocol/tensor_source.h"
#include "kernels/problem/names.h"

namespace fkq {
namespace {

/// Tensors pass through host memory in pieces of this size, however large they are.
constexpr std::int64_t kPieceBytes = std::int64_t{8} << 20;
constexpr std::int64_t kGroup = 4;

void require_two_of_four(const Operand& factor, int role, const void* values) {
  const View view(factor, values);
  const int depth_axis = factor.rank() - 1 - role;
  const std::int64_t depth = factor.size(depth_axis);
  Operand groups = factor;
  groups.shape[depth_axis] = ceil_div(depth, kGroup);
  const Walk walk(groups);
  for (std::int64_t number = 0; number < walk.count; ++number) {
    Index index = walk.index(number);
    const std::int64_t first = index[depth_axis] * kGroup;
    int present = 0;
    for (index[depth_axis] = first; index[depth_axis] < std::min(first + kGroup, depth); ++index[depth_axis]) {
      present += view.at(index) != 0 ? 1 : 0;
    }
    if (present > 2) {
      fail(Code::invalid_job, "sparse says that {} is 2:4 along k, but its {} {} has {} non-zeros at k = {}..{}",
           role_name(Op::gemm, role), role == kA ? "row" : "column", index[factor.rank() - 2 + role], present, first,
           first + kGroup - 1);
    }
  }
}

}  // namespace

Buffer stage_input(Stream& stream, const Work& work, int role, const Files& files) {
  const Operand& operand = *work.problem.inputs[role];
  const bool is_sparse = role <= kB && work.declared_sparse == (role == kA ? Sparse::a : Sparse::b);
  Buffer buffer = stream.allocate(operand.bytes());
  if (const auto* generated = std::get_if<Generated>(&work.sources[role])) {
    stream.fill(Fill(work.problem, role, buffer.get(), generated->seed));
    return buffer;
  }
  const std::int64_t width = size_of(operand.dtype);
  std::vector<std::byte> piece(is_sparse ? operand.bytes() : std::min(operand.bytes(), kPieceBytes));
  for (std::int64_t done = 0; done < operand.bytes(); done += std::ssize(piece)) {
    const std::int64_t bytes = std::min(operand.bytes() - done, std::ssize(piece));
    read_input(work, role, files, done / width, bytes / width, piece.data());
    if (is_sparse) require_two_of_four(operand, role, piece.data());
    stream.upload(buffer.get() + done, piece.data(), bytes);
  }
  return buffer;
}

void deliver_output(Stream& stream, const Buffer& output, std::int64_t bytes, const File& destination) {
  std::vector<std::byte> piece(std::min(bytes, kPieceBytes));
  for (std::int64_t done = 0; done < bytes; done += kPieceBytes) {
    const std::int64_t count = std::min(bytes - done, kPieceBytes);
    stream.download(piece.data(), output.get() + done, count);
    destination.write_at(done, piece.data(), count);
  }
}

}  // namespace fkq
