// Resident tensors, as the commands fetch them.
#pragma once

#include "cli/files/tensor_file.h"
#include "cli/sdk/client/client.h"

namespace fkq {

/// With `last_good`, the value before that of a writer that failed.
StoredTensor fetch_tensor(Client& client, const std::string& name, bool last_good = false);
/// Asks the daemon about resident tensors, and connects only when a job names one.
FindResident resident_finder(const std::string& socket);

}  // namespace fkq
