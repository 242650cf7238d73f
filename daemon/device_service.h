// Everything that the daemon does for one device: finding each job's plan, and sharing the device between jobs and
// searches.
#pragma once

#include "daemon/dispatcher.h"
#include "daemon/tuner.h"
#include "daemon/wish_list.h"

namespace fkq {

class DeviceService {
 public:
  /// Starts the serving worker. `on_hello` must call `open` before any job is submitted.
  DeviceService(EventLoop& loop, DeviceName name, std::function<void(DeviceService&, const Hello&)> on_hello);

  /// Like devices share a book.
  void open(ChoiceBook& book, std::int64_t memory_bytes);
  /// Fails if the job can never run here. Otherwise the ticket is finished later.
  void submit(const TicketPtr& ticket);

  /// Call it when a client has left.
  void drop_abandoned();

  [[nodiscard]] const DeviceName& name() const { return name_; }
  [[nodiscard]] bool is_open() const { return book_ != nullptr; }
  [[nodiscard]] const ChoiceBook& book() const { return *book_; }
  /// Jobs and searches that are waiting or running.
  [[nodiscard]] std::size_t load() const { return dispatcher_.queued() + dispatcher_.running() + tuner_->tasks(); }
  [[nodiscard]] json::object status() const;

 private:
  void find_plan(const TicketPtr& ticket);
  void enqueue(const TicketPtr& ticket);
  void on_ran(const TicketPtr& ticket, const Ran& ran);
  void advance_soon();
  void advance();
  void consider_idle_search();
  void on_probed(bool in_use);

  EventLoop& loop_;
  DeviceName name_;
  ChoiceBook* book_ = nullptr;
  std::int64_t memory_bytes_ = 0;
  Dispatcher dispatcher_;
  std::optional<Tuner> tuner_;
  WishList wishes_;
  Timer advance_timer_;
  Timer idle_timer_;
  /// No idle search runs before this.
  Clock::time_point quiet_at_;
  /// A search had the device last, so a batch goes next.
  bool is_jobs_turn_ = true;
};

}  // namespace fkq
