// Running the batches that may take the host's time: those that read files, build plans or generate tensors.
#pragma once

#include <condition_variable>
#include <deque>

#include "daemon/worker/binding.h"
#include "daemon/worker/channel.h"

namespace fkq {

/// A lane is a thread with a stream of its own. Each takes the next waiting task, so one that is loading a file holds
/// up no other, and its copies overlap their kernels. Lanes run until the process ends.
class Lanes {
 public:
  Lanes(ServingContext& context, Channel& channel);

  /// Each reports `Ran` when it is over.
  void add(Batch batch, Files files);
  void add(const Transfer& transfer, File file);

 private:
  struct Task {
    Id id = 0;
    std::function<void(Stream&, Ran&)> run;
  };

  void add(Task task);
  [[noreturn]] void serve();
  void perform(Task task, std::unique_ptr<Stream>& stream);

  ServingContext& context_;
  Channel& channel_;
  std::mutex mutex_;
  std::condition_variable arrived_;
  std::deque<Task> waiting_;
};

}  // namespace fkq
