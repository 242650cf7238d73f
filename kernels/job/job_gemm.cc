// The part of the job parser that fits a GEMM's tensors together.
#include <algorithm>

#include "kernels/job/job_tensors.h"

namespace fkq {
namespace {

Operand with_unit_axis(Operand operand, int axis) {
  operand.shape.insert(operand.shape.begin() + axis, 1);
  operand.strides.insert(operand.strides.begin() + axis, 0);
  return operand;
}

/// As in numpy.matmul, a vector stands for one row of a or one column of b.
Operand as_matrices(Role role, const Operand& given, bool transpose) {
  if (given.rank() == 0) refuse("{} is a single number, but must be a matrix", role_name(Op::gemm, role));
  if (given.rank() == 1) return with_unit_axis(given, role == kA ? 0 : 1);
  Operand operand = given;
  if (transpose) {
    std::swap(operand.shape.end()[-2], operand.shape.back());
    std::swap(operand.strides.end()[-2], operand.strides.back());
    operand.transposed = operand.order != Order::strided;
  }
  return operand;
}

Dims common_batch(const Operand& a, const Operand& b) {
  const Dims of_a(a.shape.begin(), a.shape.end() - 2);
  const Dims of_b(b.shape.begin(), b.shape.end() - 2);
  Dims batch = of_a.size() >= of_b.size() ? of_a : of_b;
  const Dims& shorter = of_a.size() >= of_b.size() ? of_b : of_a;
  for (std::size_t back = 1; back <= shorter.size(); ++back) {
    std::int64_t& size = batch[batch.size() - back];
    const std::int64_t other = shorter[shorter.size() - back];
    if (size != other && size != 1 && other != 1) {
      refuse("the batch axes of a, {}, and of b, {}, do not broadcast", to_text(of_a), to_text(of_b));
    }
    if (size == 1) size = other;
  }
  return batch;
}

Dims matrices(Dims batch, std::int64_t rows, std::int64_t columns) {
  batch.insert(batch.end(), {rows, columns});
  return batch;
}

/// Spreads a bias or a scale over the output, along its rows (`axis` -2) or its columns (-1).
Operand spread(Role role, Operand given, const Operand& out, int axis) {
  if (given.rank() == 0) given = with_unit_axis(given, 0);
  const bool may_be_single = role != kBias;
  if (given.shape != Dims{out.size(axis)} && (!may_be_single || given.shape != Dims{1})) {
    refuse("{} has shape {}, but the output has {} {}, so it must be [{}]{}", role_name(Op::gemm, role),
           to_text(given.shape), out.size(axis), axis == -1 ? "columns" : "rows", out.size(axis),
           may_be_single ? " or [1]" : "");
  }
  return *broadcast(axis == -1 ? given : with_unit_axis(given, 1), out.shape);
}

}  // namespace

void shape_gemm(const Fields& fields, const GivenTensors& tensors, Job& job) {
  Problem& problem = job.work.problem;
  const Operand& given_a = *tensors.find(kA);
  const Operand& given_b = *tensors.find(kB);
  const Operand a = as_matrices(kA, given_a, fields.flag("trans_a"));
  const Operand b = as_matrices(kB, given_b, fields.flag("trans_b"));
  const std::int64_t m = a.size(-2);
  const std::int64_t n = b.size(-1);
  const std::int64_t k = a.size(-1);
  if (b.size(-2) != k) {
    refuse("the inner sizes differ: a {} has k = {}, but b {} has k = {} (see trans_a and trans_b)",
           to_text(given_a.shape), k, to_text(given_b.shape), b.size(-2));
  }

  const Dims batch = common_batch(a, b);
  const Dims shape = matrices(batch, m, n);
  for (const Dims& one : {shape, matrices(batch, m, k), matrices(batch, k, n)}) require_countable("the batch", one);
  problem.inputs[kA] = broadcast(a, matrices(batch, m, k));
  problem.inputs[kB] = broadcast(b, matrices(batch, k, n));
  problem.out = tensors.out_order == Order::strided ? dense(tensors.out_dtype, shape)
                                                    : interleaved(tensors.out_dtype, shape, tensors.out_order);
  job.shape = batch;
  if (given_a.rank() > 1) job.shape.push_back(m);
  if (given_b.rank() > 1) job.shape.push_back(n);

  if (const Operand* given = tensors.find(kAddend)) {
    auto c = broadcast(*given, job.shape);
    if (!c) {
      refuse("c has shape {}, which does not broadcast to the output's {}", to_text(given->shape), to_text(job.shape));
    }
    if (given_a.rank() == 1) c = with_unit_axis(*c, static_cast<int>(batch.size()));
    problem.inputs[kAddend] = given_b.rank() == 1 ? with_unit_axis(*c, c->rank()) : c;
  }
  for (const auto& [role, axis] : {std::pair{kBias, -1}, std::pair{kScaleA, -2}, std::pair{kScaleB, -1}}) {
    if (const Operand* given = tensors.find(role)) problem.inputs[role] = spread(role, *given, problem.out, axis);
  }

  job.work.declared_sparse = fields.name<Sparse>("sparse").value_or(Sparse::none);
  if (k % 4 == 0) problem.sparse = job.work.declared_sparse;
  problem.scaled = tensors.out_dtype != DType::int32;
  problem = with_merged_batches(std::move(problem));
}

}  // namespace fkq
