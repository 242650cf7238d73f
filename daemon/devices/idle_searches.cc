#include "daemon/devices/idle_searches.h"

namespace fkq {
namespace {

/// How long after the last job a device counts as idle, and how long it is left alone once another program is seen.
constexpr std::chrono::milliseconds kIdleAfter{200};
constexpr std::chrono::seconds kBackOff{5};

}  // namespace

IdleSearches::IdleSearches(DeviceContext& device, ServingWorker& worker, Tuner& tuner, Callback on_change)
    : worker_(worker),
      tuner_(tuner),
      on_change_(std::move(on_change)),
      quiet_timer_(device.loop),
      probe_timer_(device.loop) {}

void IdleSearches::note_launch(const InFlightBatch::Part& part, double microseconds) {
  quiet_at_ = std::max(quiet_at_, Clock::now() + kIdleAfter);
  const Recipe& recipe = *part.recipe;
  if (part.program->choice->satisfies(Tune::now)) {
    if (backlog_.size() > 0) backlog_.remove(recipe.bytes);
  } else if (recipe.job.tune == Tune::automatic && !recipe.problem().deterministic &&
             part.jobs.front()->kind == Ticket::Kind::job) {
    backlog_.add(recipe.bytes, recipe.job, microseconds);
  }
}

void IdleSearches::consider() {
  if (tuner_.tasks() == 0 && backlog_.size() == 0) return;
  if (const auto now = Clock::now(); now < quiet_at_) {
    if (!quiet_timer_.is_set()) quiet_timer_.set(quiet_at_ - now, on_change_);
  } else if (tuner_.tasks() == 0 && !probe_timer_.is_set() && worker_.is_ready()) {
    // The timer asks again if the answer is lost with the worker, or if the allowance has to refill first.
    probe_timer_.set(SearchBacklog::kRefill, on_change_);
    if (backlog_.has_eligible(now)) worker_.send(Probe{tuner_.worker_pid() != 0 ? 2 : 1});
  }
  if (is_too_early() && probe_timer_.is_set()) probe_timer_.cancel();
}

void IdleSearches::on_probed(bool in_use, bool is_idle) {
  probe_timer_.cancel();
  if (in_use) {
    quiet_at_ = Clock::now() + kBackOff;
  } else if (const auto entry = is_idle ? backlog_.take(Clock::now()) : std::nullopt) {
    tuner_.request_idle(entry->problem, entry->line);
  }
}

}  // namespace fkq
