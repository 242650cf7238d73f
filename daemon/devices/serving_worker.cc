#include "daemon/devices/serving_worker.h"

#include <spdlog/spdlog.h>

namespace fkq {
namespace {

constexpr int kFailingAfter = 3;
constexpr std::chrono::milliseconds kFirstPause{250};
constexpr int kMostDoublings = 8;
/// Releases travel with the next batch. This is for when none comes.
constexpr std::chrono::milliseconds kReleaseWithin{20};

}  // namespace

ServingWorker::ServingWorker(DeviceContext& device, Events events) : device_(device), events_(std::move(events)) {
  device_.ledger->on_released = [this] {
    if (release_timer_.is_set()) return;
    release_timer_.set(kReleaseWithin, [this] {
      if (is_ready_) send_releases();
    });
  };
  want();
}

ServingWorker::~ServingWorker() { device_.ledger->on_released = {}; }

void ServingWorker::want() {
  if (process_ || retry_timer_.is_set()) return;
  refusal_.clear();
  memory_limit_ = 0;
  try {
    const WorkerProcess::Events events{std::bind_front(&ServingWorker::on_report, this),
                                       std::bind_front(&ServingWorker::on_lost, this)};
    process_ = std::make_unique<WorkerProcess>(device_.loop, start_worker(device_.name, "serve"), events);
  } catch (const Error& error) {
    retry_timer_.set({}, [this, reason = std::string(error.what())] { on_lost({reason}); });
  }
}

void ServingWorker::dismiss() {
  process_.reset();
  retry_timer_.cancel();
  is_ready_ = false;
  device_.ledger->void_all();
}

bool ServingWorker::is_failing() const { return failed_starts_ >= kFailingAfter; }

void ServingWorker::send_releases() {
  if (!device_.ledger->released.empty()) process_->send(Release{std::exchange(device_.ledger->released, {})});
}

void ServingWorker::send(const Instruction& instruction, Files files) {
  if (std::exchange(memory_limit_, device_.capacity()) != device_.capacity())
    process_->send(LimitMemory{memory_limit_});
  send_releases();
  has_worked_ = true;
  process_->send(instruction, std::move(files));
}

void ServingWorker::send_plugins() {
  if (is_ready_) process_->send(device_.plugins.instruction, device_.plugins.copies);
}

void ServingWorker::on_report(Report report) {
  if (const auto* ran = std::get_if<Ran>(&report)) {
    events_.on_ran(*ran);
  } else if (const auto* probed = std::get_if<Probed>(&report)) {
    events_.on_probed(probed->in_use);
  } else if (const auto* hello = std::get_if<Hello>(&report)) {
    is_ready_ = !hello->failure;
    if (is_ready_) {
      if (std::exchange(failed_starts_, 0) > 0) spdlog::info("{} works again", device_.label);
      process_->clear_deadline();
    } else {
      refusal_ = hello->failure->message;
    }
    if (!std::exchange(has_greeted_, true) || is_ready_) events_.on_hello(*hello);
    send_plugins();
  }
  events_.on_change();
}

void ServingWorker::on_lost(Loss loss) {
  if (!refusal_.empty()) loss.reason = refusal_;
  trouble_ = loss.reason;
  const bool was_ready = is_ready_;
  dismiss();
  if (device_.choices == nullptr) {
    if (!std::exchange(has_greeted_, true)) events_.on_hello({.failure = Failure{Code::device_fault, loss.reason}});
    return;
  }
  ++losses_;
  if (!loss.plugin.empty() && !loss.was_killed)
    device_.on_plugin_fault(loss.plugin, "as it was being loaded, " + loss.reason);
  if (was_ready) {
    events_.on_lost(loss);
    // One that dies with nothing to do is not started again and again for nobody.
    if (std::exchange(has_worked_, false)) want();
  } else {
    const auto pause = kFirstPause * (1 << std::min(failed_starts_++, kMostDoublings));
    spdlog::error("{} did not start, and is tried again in {} ms: {}", device_.label, pause.count(), loss.reason);
    retry_timer_.set(pause, [this] { want(); });
  }
  events_.on_change();
}

}  // namespace fkq
