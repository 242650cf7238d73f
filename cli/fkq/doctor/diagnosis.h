// From a host's facts to what is wrong, and how to mend it.
#pragma once

#include <vector>

#include "cli/fkq/doctor/facts.h"

namespace fkq {

struct Finding {
  std::string subject;
  std::string text;
  /// Empty if nothing is wrong.
  std::string remedy;
};

std::vector<Finding> diagnose(const GpuFacts& gpu);
std::vector<Finding> diagnose(const SocketFacts& socket);

}  // namespace fkq
