// Bringing a resident value to where it is needed: from its backing to a device, or from a device to a new backing.
#pragma once

#include "daemon/jobs/ticket.h"

namespace fkq {

/// Starts the next step that brings `value`, which is ready and not lost, nearer to `device`, unless one is under way.
/// The value's waiters are woken when it is over, or fail with it.
void start_move(const ValuePtr& value, Scheduler& device, const Ticket& needed_by);

}  // namespace fkq
