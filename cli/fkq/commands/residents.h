// Resident tensors, as the commands fetch them.
#pragma once

#include "cli/files/tensor_file.h"
#include "cli/sdk/client/client.h"

namespace fkq {

/// With `last_good`, the value before that of a writer that failed.
StoredTensor fetch_tensor(Client& client, const std::string& name, bool last_good = false);

}  // namespace fkq
