// The daemon that `fkq` starts for a user who has no other.
#pragma once

#include "cli/client/client.h"

namespace fkq {

std::optional<Client> find_private_daemon();

/// Of several processes that call this at once, one starts the daemon and all connect to it.
Client start_private_daemon();

}  // namespace fkq
