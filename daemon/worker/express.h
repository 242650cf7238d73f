// Running the batches that need nothing of the host but launches.
#pragma once

#include <deque>

#include "daemon/worker/channel.h"
#include "daemon/worker/replays.h"

namespace fkq {

/// One stream, fed by the thread that reads the socket, so that a small job wakes no other thread. It never waits for
/// the device: the next batch is enqueued while the last one runs.
class Express {
 public:
  Express(ServingContext& context, Channel& channel) : context_(context), channel_(channel) {}

  void start(const Batch& batch);
  /// Reports `Ran` for the batches that have ended.
  void report_ended();
  [[nodiscard]] bool is_busy() const { return !running_.empty(); }

 private:
  struct Running {
    Id id = 0;
    Binder binder;
    std::unique_ptr<Interval> interval;
    std::vector<BoundLaunch> launches;
    Replays::Run run;
  };

  void enqueue(const Batch& batch, Running& running);

  ServingContext& context_;
  Channel& channel_;
  std::unique_ptr<Stream> stream_ = context_.device.make_stream();
  Replays replays_{*stream_};
  std::deque<Running> running_;
  std::vector<std::unique_ptr<Interval>> spare_intervals_;
};

}  // namespace fkq
