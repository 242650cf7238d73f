// Everything that the daemon does for one device: seeing that each ticket has its plan, its inputs and its memory, and
// sharing the device between jobs and searches.
#pragma once

#include "daemon/devices/dispatcher.h"
#include "daemon/devices/idle_searches.h"

namespace fkq {

class DeviceService final : public Scheduler {
 public:
  /// Starts the serving worker. `on_hello` must call `open` before any ticket is submitted.
  DeviceService(EventLoop& loop, const Config& config, const DeviceName& name,
                std::function<void(DeviceService&, const Hello&)> on_hello,
                decltype(DeviceContext::on_plugin_fault) on_plugin_fault);

  /// For each worker that starts, since its libraries may differ from the last one's.
  void open(ChoiceCache& choices, const Hello& hello);
  /// Has an open device's workers load those of `plugins` that suit it.
  void use_plugins(const std::vector<Plugin>& plugins);
  /// See `Tuner::try_plan`.
  void try_plan(const Problem& problem, const std::optional<Plan>& plan, Tuner::Tried then);

  void submit(const TicketPtr& ticket) override;
  void wake(TicketPtr ticket) override;
  void on_finished(Ticket& ticket) override;
  [[nodiscard]] const std::string& label() const override { return device_.label; }

  using ListValues = std::function<std::vector<ValuePtr>()>;
  using Drained = std::function<void(const std::optional<Failure>&)>;
  /// Holds new jobs back, finishes the others, saves the values that only this device has, and ends its workers.
  void drain(ListValues list_values, Drained then);
  void resume();
  void on_reloaded();

  [[nodiscard]] const DeviceContext& context() const { return device_; }
  [[nodiscard]] bool is_open() const { return device_.choices != nullptr; }
  [[nodiscard]] bool is_draining() const { return is_draining_; }
  [[nodiscard]] bool takes_jobs() const { return !is_draining_ && !worker_.is_failing(); }
  /// Tickets and searches that are waiting or running.
  [[nodiscard]] std::size_t load() const { return tickets_ + tuner_.tasks(); }
  /// Jobs are ready and nothing is in their way, yet none runs. Only a defect leads here.
  [[nodiscard]] bool is_stalled() const;
  [[nodiscard]] json::object status() const;

 private:
  void require_possible(const Ticket& ticket) const;
  void admit_woken();
  void admit(const TicketPtr& ticket);
  bool has_plan(const TicketPtr& ticket);
  void assign(Ticket& ticket, ProgramPtr program);
  void await(const TicketPtr& ticket, Value& value);
  void on_failed(const TicketPtr& ticket, const Ran& ran);
  void wait_for_memory(const TicketPtr& ticket, const Failure& failure);
  void release_held();
  void advance_soon();
  void advance();
  void share_device();
  void continue_draining();
  void end_draining(const std::optional<Failure>& failure);
  void consider_idle_exit();
  [[nodiscard]] std::string_view state() const;

  DeviceContext device_;
  Programs programs_;
  Merger merger_;
  ServingWorker worker_;
  InFlightBatches in_flight_;
  Dispatcher dispatcher_;
  Tuner tuner_;
  IdleSearches idle_searches_;

  /// Those that are not finished, apart from fetches, which may wait for another device.
  std::size_t tickets_ = 0;
  std::vector<TicketPtr> woken_;
  /// By serial: those that wait for the device to resume or recover, and those that wait for memory.
  std::map<Id, TicketPtr> held_;
  std::map<Id, Timer> short_of_memory_;
  bool has_cancelled_ = false;
  /// A search had the device last, so its user's jobs go next.
  bool is_jobs_turn_ = true;

  bool is_draining_ = false;
  ListValues list_values_;
  std::vector<Drained> on_drained_;
  int values_being_saved_ = 0;

  Clock::time_point last_used_ = Clock::now();
  Timer advance_timer_;
  Timer exit_timer_;
};

}  // namespace fkq
