#include "daemon/worker/express.h"

namespace fkq {

void Express::enqueue(const Batch& batch, Running& running) {
  const auto& outputs = running.binder.outputs();
  for (const Launch& launch : batch.launches) {
    const std::size_t first = outputs.size();
    running.launches.push_back(running.binder.bind(launch));
    // The launches that follow on this stream may read these at once.
    for (const auto& [place, memory] : std::span(outputs).subspan(first)) {
      if (place.is_held()) context_.holdings.hold(place.id, memory);
    }
  }
  running.run = replays_.enqueue(running.launches, *running.interval);
  for (const BoundLaunch& launch : running.launches) launch.confirm(*stream_);
  running.binder.send_shared_outputs();
  running.interval->end();
}

void Express::start(const Batch& batch) {
  if (spare_intervals_.empty()) spare_intervals_.push_back(stream_->make_interval());
  Running& running = running_.emplace_back(batch.id, Binder(context_, *stream_), std::move(spare_intervals_.back()));
  spare_intervals_.pop_back();
  try {
    enqueue(batch, running);
  } catch (const std::exception& error) {
    const Failure failure = Failure::of(error);
    channel_.leave_if_fatal(failure);
    stream_->wait();
    for (const auto& [place, memory] : running.binder.outputs()) {
      if (place.is_held()) context_.holdings.release({&place.id, 1});
    }
    running_.pop_back();
    report_ended();
    channel_.send(Ran{.id = batch.id, .failure = failure});
  }
}

void Express::report_ended() {
  while (is_busy()) {
    Running& running = running_.front();
    const auto microseconds = running.interval->microseconds();
    if (!microseconds) return;
    channel_.send(Ran{running.id, {*microseconds}, running.run.was_replayed});
    running.run.note_time(*microseconds);
    spare_intervals_.push_back(std::move(running.interval));
    running_.pop_front();
  }
}

}  // namespace fkq
