// A job on its way through the daemon.
#pragma once

#include <functional>
#include <memory>
#include <utility>

#include "daemon/protocol/file.h"
#include "kernels/plan/choice.h"
#include "kernels/plan/result.h"
#include "kernels/problem/job.h"

namespace fkq {

struct Ticket {
  Job job;
  /// The problem's canonical bytes.
  std::string bytes;
  Files files;
  std::uint32_t uid = 0;
  /// Filled in as the job goes.
  Result result;
  std::shared_ptr<const Choice> choice;
  /// It failed in company, so it runs once more with the device to itself.
  bool runs_alone = false;
  bool was_replanned = false;
  /// Its problem's plan did not fit in memory even then, so it gets one of its own.
  bool needs_lean_plan = false;

  /// Whether its client has gone, so that nobody would see the result.
  std::function<bool()> is_abandoned;
  /// Called by the first `finish`, with `result` complete.
  std::function<void(const Ticket&)> on_finished;

  void finish(State state, std::optional<Failure> failure = {}) {
    if (!on_finished) return;
    result.state = state;
    result.failure = std::move(failure);
    files.clear();
    std::exchange(on_finished, {})(*this);
  }
};

using TicketPtr = std::shared_ptr<Ticket>;

}  // namespace fkq
