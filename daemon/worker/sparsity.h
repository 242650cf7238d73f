#pragma once

#include "kernels/runtime/device.h"

namespace fkq {

/// Refuses a factor in device memory that is declared 2:4 along k and is not.
void require_two_of_four(Stream& stream, const Operand& factor, int role, const void* values);

}  // namespace fkq
