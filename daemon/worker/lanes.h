// Running jobs on several streams.
#pragma once

#include <condition_variable>
#include <deque>
#include <thread>

#include "daemon/worker/channel.h"
#include "kernels/runtime/built_plan.h"

namespace fkq {

/// A lane is a thread with a stream of its own. Each takes the next waiting job, so one that is loading a file or
/// building a plan holds up no other. Lanes run until the process ends.
class Lanes {
 public:
  Lanes(Device& device, Channel& channel, int count);

  /// Reports `Ran` when the job is over.
  void add(Run run, Files files);

 private:
  [[noreturn]] void serve();
  void execute(Stream& stream, const Run& run, const Files& files, Ran& ran);

  Device& device_;
  Channel& channel_;
  PlanCache plans_;
  std::mutex mutex_;
  std::condition_variable arrived_;
  std::deque<std::pair<Run, Files>> waiting_;
};

}  // namespace fkq
