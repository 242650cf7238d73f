// The daemon's status in Prometheus's text format.
#pragma once

#include "kernels/base/json.h"

namespace fkq {

/// No label holds anything that a user chose.
std::string as_prometheus(const json::value& status);

}  // namespace fkq
