#include <algorithm>

#include "kernels/restate/restatements.h"

namespace fkq {
namespace {

/// Libraries index with 32 bits, and put batches on a grid axis of 16.
constexpr std::int64_t kMostElements = (std::int64_t{1} << 31) - 1;
constexpr std::int64_t kMostMatrices = 65535;
/// Pieces of this size keep the scratch of later restatements small beside a huge job.
constexpr std::int64_t kComfortableBytes = std::int64_t{1} << 30;
constexpr std::int64_t kMostPieces = 1024;

std::vector<std::string> split_variants(const Problem& problem) {
  const bool is_interleaved = problem.a().order != Order::strided || problem.out.order != Order::strided;
  if (operation_of(problem.op).batching == Batching::none || (is_interleaved && problem.out.rank() == 2)) return {};
  const std::int64_t rows = problem.out.size(0);
  std::int64_t needed = ceil_div(problem.largest_span(), kMostElements);
  if (problem.op == Op::gemm && problem.out.rank() > 2) needed = std::max(needed, ceil_div(rows, kMostMatrices));
  std::int64_t comfortable = problem.bytes() / kComfortableBytes;
  if (problem.workspace_limit.value_or(0) > 0) comfortable = ceil_div(2 * problem.bytes(), *problem.workspace_limit);
  if (problem.family == "split") comfortable = std::max<std::int64_t>(comfortable, 3);

  std::vector<std::string> counts;
  for (const std::int64_t wanted : {needed, std::max(needed, comfortable)}) {
    // Rounding the rows of a piece down keeps it within the limit that asked for it.
    const std::int64_t pieces = std::min(ceil_div(rows, std::max<std::int64_t>(rows / wanted, 1)), kMostPieces);
    if (pieces > 1) counts.push_back(std::to_string(pieces));
  }
  return counts;
}

/// The last piece overlaps the one before it, so that one kernel serves them all.
void apply_split(Draft& draft, const std::string& variant) {
  Problem piece = plain_twin(draft.core());
  const std::int64_t total = piece.out.size(0);
  const std::int64_t rows = ceil_div<std::int64_t>(total, std::stoll(variant));
  Dims starts;
  for (std::int64_t start = 0; start < total; start += rows) starts.push_back(std::min(start, total - rows));

  const auto cut = [&](Operand& operand) {
    for (const std::int64_t start : starts) operand.alignment = alignment_at(operand, start * operand.strides[0]);
    Dims shape = operand.shape;
    shape[0] = rows;
    operand = cropped(operand, shape);
  };
  for (int role = 0; role < kRoleCount; ++role) {
    if (piece.has(role) && follows_first_axis(piece, role)) cut(*piece.inputs[role]);
  }
  cut(piece.out);
  draft.repeat(std::move(piece), starts);
}

}  // namespace

Restatement make_split() { return {{"split", 1, "runs a huge batch in equal pieces"}, split_variants, apply_split}; }

}  // namespace fkq
