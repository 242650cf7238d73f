// The part of the job parser that reads tensors and settles their types.
#pragma once

#include "kernels/base/fields.h"
#include "kernels/job/job.h"

namespace fkq {

struct GivenTensors : GivenOperands {
  std::array<Source, kRoleCount> sources;
  std::vector<Destination> destinations;
};

GivenTensors read_tensors(Op op, const Fields& fields, const FindResident& find_resident);

}  // namespace fkq
