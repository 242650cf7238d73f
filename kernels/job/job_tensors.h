// The part of the job parser that reads tensors and settles their types.
#pragma once

#include "kernels/job/fields.h"
#include "kernels/job/job.h"

namespace fkq {

/// An input as the job gives it: in its own shape, before any transpose or broadcast.
struct GivenTensor {
  Operand operand;
  Source source;
};

struct GivenTensors {
  std::array<std::optional<GivenTensor>, kRoleCount> inputs;
  DType out_dtype = DType::fp32;
  Order out_order = Order::strided;
  std::vector<Destination> destinations;

  [[nodiscard]] const Operand* find(int role) const { return inputs[role] ? &inputs[role]->operand : nullptr; }
};

GivenTensors read_tensors(Op op, const Fields& fields, const FindResident& find_resident);

/// Each fills in the problem's operands and geometry, and the job's `shape`.
void shape_gemm(const Fields& fields, const GivenTensors& tensors, Job& job);
void shape_conv(const Fields& fields, const GivenTensors& tensors, Job& job);

}  // namespace fkq
