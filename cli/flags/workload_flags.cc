#include "cli/flags/command_line.h"

namespace fkq {

void add_workload_commands(CommandLine& /*line*/) {}

}  // namespace fkq
