#include "daemon/devices/device_service.h"

#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include "daemon/devices/moves.h"
#include "kernels/engine/outcome.h"

namespace fkq {
namespace {

using Kind = Ticket::Kind;

constexpr std::chrono::milliseconds kShortestMemoryPause{50};
constexpr std::chrono::seconds kLongestMemoryPause{2};

std::int64_t bytes_of(const Ticket& ticket) {
  return ticket.recipe ? ticket.recipe->total_bytes : ticket.inputs[0]->bytes;
}

}  // namespace

DeviceService::DeviceService(EventLoop& loop, const Config& config, const DeviceName& name,
                             std::function<void(DeviceService&, const Hello&)> on_hello,
                             decltype(DeviceContext::on_plugin_fault) on_plugin_fault)
    : device_{loop, config, name, name.text()},
      programs_(device_),
      merger_(device_, programs_),
      worker_(device_,
              {.on_hello = [this, on_hello = std::move(on_hello)](const Hello& hello) { on_hello(*this, hello); },
               .on_ran = [this](const Ran& ran) { in_flight_.on_ran(ran); },
               .on_probed = [this](bool in_use) { idle_searches_.on_probed(in_use, load() == 0 && !is_draining_); },
               .on_lost = [this](const Loss& loss) { in_flight_.on_lost(loss); },
               .on_change = [this] { advance_soon(); }}),
      in_flight_(device_, worker_, merger_,
                 {.on_launched = [this](const InFlightBatch::Part& part,
                                        double microseconds) { idle_searches_.note_launch(part, microseconds); },
                  .on_failed = [this](const TicketPtr& ticket, const Ran& ran) { on_failed(ticket, ran); }}),
      dispatcher_(device_, worker_, in_flight_,
                  {.admit_woken = [this] { admit_woken(); },
                   .on_starved =
                       [this](const TicketPtr& ticket) {
                         wait_for_memory(
                             ticket,
                             {Code::out_of_memory,
                              fmt::format("the job's tensors take {} bytes, but resident tensors leave {} on {}",
                                          bytes_of(*ticket), device_.free_bytes(), label())});
                       },
                   .on_reserving = [this] { tuner_.stop_worker(); }}),
      tuner_(device_, {.on_chosen =
                           [this](const TicketPtr& ticket, const std::shared_ptr<const Choice>& choice) {
                             assign(*ticket, programs_.adopt(*ticket->recipe, choice));
                             wake(ticket);
                           },
                       .on_failed =
                           [this](const TicketPtr& ticket, const Failure& failure) {
                             failure.code == Code::out_of_memory ? wait_for_memory(ticket, failure)
                                                                 : ticket->finish(State::failed, failure);
                           },
                       .on_change = [this] { advance_soon(); }}),
      idle_searches_(device_, worker_, tuner_, [this] { advance_soon(); }),
      advance_timer_(loop),
      exit_timer_(loop) {
  device_.ledger->device = this;
  device_.on_plugin_fault = std::move(on_plugin_fault);
}

void DeviceService::open(ChoiceCache& choices, const Hello& hello) {
  if (std::exchange(device_.choices, &choices) != &choices) tuner_.stop_worker();
  device_.memory_bytes = hello.memory_bytes;
  device_.built_in = hello.families;
  if (!hello.uuid.empty()) device_.name = {device_.name.kind, hello.index, hello.uuid};
  device_.label = device_.name.text();
  last_used_ = Clock::now();
  if (!is_draining_) release_held();
}

void DeviceService::use_plugins(const std::vector<Plugin>& plugins) {
  const PluginSet before = std::exchange(device_.plugins, admit_plugins(plugins, device_.name.kind, device_.built_in));
  device_.choices->set_families(device_.plugins.families);
  for (const PluginSet::Skipped& skipped : device_.plugins.skipped) {
    if (std::ranges::count(before.skipped, skipped) == 0)
      spdlog::warn("{} skips {}: {}", label(), skipped.path.string(), skipped.reason);
  }
  if (before.instruction.plugins == device_.plugins.instruction.plugins) return;
  spdlog::info("{} has the plugins [{}]", label(), fmt::join(device_.plugins.instruction.plugins, ", "));
  worker_.send_plugins();
  tuner_.stop_worker();
  advance_soon();
}

void DeviceService::on_reloaded() {
  device_.choices->retry_now();
  exit_timer_.cancel();
  advance_soon();
}

void DeviceService::try_plan(const Problem& problem, const std::optional<Plan>& plan, Tuner::Tried then) {
  tuner_.try_plan(problem, plan, std::move(then));
  advance_soon();
}

void DeviceService::require_possible(const Ticket& ticket) const {
  if ((ticket.recipe || ticket.kind == Kind::upload) && bytes_of(ticket) > device_.capacity()) {
    fail(Code::out_of_memory, "{} {} bytes, but {} has {} in all{}",
         ticket.recipe ? "the job's tensors take" : "the tensor takes", bytes_of(ticket), label(), device_.capacity(),
         device_.capacity() < device_.memory_bytes ? " (workers.memory_limit)" : "");
  }
  if (!ticket.recipe || ticket.recipe->problem().family.empty()) return;
  const std::string& wanted = ticket.recipe->problem().family;
  if (std::ranges::count(device_.choices->families(), wanted, &FamilyInfo::name) > 0) return;
  std::vector<std::string_view> names;
  for (const FamilyInfo& family : device_.choices->families()) names.push_back(family.name);
  fail(Code::invalid_job, "family is \"{:.64}\", but {} has {}", wanted, label(), fmt::join(names, ", "));
}

void DeviceService::submit(const TicketPtr& ticket) {
  ticket->device = this;
  if (ticket->kind != Kind::fetch) ++tickets_;
  for (const ValuePtr& value : ticket->outputs) {
    if (value) value->home = this;
  }
  try {
    require_possible(*ticket);
  } catch (const Error& error) {
    ticket->finish(State::failed, Failure::of(error));
    return;
  }
  const bool is_new_work = ticket->kind == Kind::job || !ticket->outputs.empty();
  if (is_draining_ && is_new_work) {
    held_.emplace(ticket->serial, ticket);
  } else {
    wake(ticket);
  }
}

void DeviceService::wake(TicketPtr ticket) {
  woken_.push_back(std::move(ticket));
  advance_soon();
}

void DeviceService::on_finished(Ticket& ticket) {
  if (ticket.kind != Kind::fetch) --tickets_;
  if (ticket.state == State::done) return;
  dispatcher_.queue().remove(ticket);
  held_.erase(ticket.serial);
  short_of_memory_.erase(ticket.serial);
  has_cancelled_ = true;
  advance_soon();
}

/// A list and not recursion, since one failure may pass along a chain of thousands of jobs.
void DeviceService::admit_woken() {
  while (!woken_.empty()) {
    for (const TicketPtr& ticket : std::exchange(woken_, {})) {
      try {
        if (!ticket->is_finished && !ticket->is_queued && !ticket->is_running) admit(ticket);
      } catch (const Error& error) {
        ticket->finish(State::failed, Failure::of(error));
      }
    }
  }
}

void DeviceService::admit(const TicketPtr& ticket) {
  for (int role = 0; role < kRoleCount; ++role) {
    const ValuePtr& value = ticket->inputs[role];
    const bool is_here = !value || (value->stage != Value::Stage::spoilt && value->copies.has(*device_.ledger));
    if (!is_here && (value->stage == Value::Stage::spoilt || value->is_lost()))
      require_sound(*value, ticket->input_name(role));
  }
  if (ticket->kind == Kind::fetch) {
    Value& value = *ticket->inputs[0];
    value.stage == Value::Stage::ready&& value.backing ? ticket->finish(State::done) : await(ticket, value);
  } else if (worker_.is_failing()) {
    if (!ticket->is_detached) fail(Code::device_fault, "{} keeps failing: {}", label(), worker_.trouble());
    held_.emplace(ticket->serial, ticket);
  } else if (!ticket->recipe || has_plan(ticket)) {
    if (ticket->footprint && !ticket->footprint->is_clear()) return;
    Value* const missing = dispatcher_.missing_input(*ticket);
    missing != nullptr ? await(ticket, *missing) : dispatcher_.queue().push(ticket);
  }
}

void DeviceService::await(const TicketPtr& ticket, Value& value) {
  // The copy that it was to save is gone, and another device has one.
  if (ticket->kind == Kind::download) fail(Code::lost_input, "{} lost a tensor while it was being read", label());
  if (value.stage == Value::Stage::ready) start_move(value.shared_from_this(), *this, *ticket);
  const bool move_has_failed = value.stage == Value::Stage::ready && !value.is_moving;
  if (move_has_failed) fail(Code::out_of_memory, "a tensor of {} bytes cannot be copied to {}", value.bytes, label());
  value.waiters.push_back(ticket);
}

bool DeviceService::has_plan(const TicketPtr& ticket) {
  if (ticket->awaits_plan) return false;
  if (ticket->program && ticket->program->choices == device_.choices) return true;
  const Tune effort = effort_for(ticket->recipe->job);
  ProgramPtr program = programs_.find(*ticket->recipe, effort);
  if (program) return assign(*ticket, std::move(program)), true;
  tuner_.request(ticket, effort);
  // If an input's writer fails, the plan is not worth waiting for.
  for (const ValuePtr& value : ticket->inputs) {
    if (value && value->stage == Value::Stage::pending) value->waiters.push_back(ticket);
  }
  return false;
}

void DeviceService::assign(Ticket& ticket, ProgramPtr program) {
  ticket.source = origin_of(*program->choice, ticket.source == Origin::searched);
  ticket.program = std::move(program);
}

void DeviceService::on_failed(const TicketPtr& ticket, const Ran& ran) {
  const Failure& failure = *ran.failure;
  ticket->runs_apart = true;
  if (failure.code == Code::out_of_memory && ticket->kind != Kind::rehearsal) {
    const bool has_waited = ticket->waited_for_memory.count() > 0;
    if (!has_waited && !std::exchange(ticket->runs_alone, true)) {
      wake(ticket);
    } else if (!has_waited && ticket->recipe && !std::exchange(ticket->needs_lean_plan, true)) {
      tuner_.request(ticket, Tune::off);
    } else {
      wait_for_memory(ticket, failure);
    }
  } else if (ran.plan_is_stale && !std::exchange(ticket->was_replanned, true)) {
    if (device_.choices->find(ticket->recipe->problem(), ticket->recipe->bytes) == ticket->program->choice)
      device_.choices->withdraw(ticket->recipe->problem(), "it does not build: " + failure.message);
    ticket->program = nullptr;
    wake(ticket);
  } else {
    ticket->finish(State::failed, failure);
  }
}

/// Nothing tells when another program frees memory, so the ticket tries again and again.
void DeviceService::wait_for_memory(const TicketPtr& ticket, const Failure& failure) {
  if (ticket->is_finished) return;
  const Clock::duration waited = ticket->waited_for_memory;
  if (waited >= device_.config.memory_wait || ticket->kind == Kind::rehearsal) {
    ticket->finish(State::failed, Failure{failure.code, fmt::format("{}, even after {} s", failure.message,
                                                                    device_.config.memory_wait.count())});
    return;
  }
  ticket->runs_alone = ticket->suspicion > 0;
  if (std::exchange(ticket->needs_lean_plan, false)) ticket->program = nullptr;
  Timer& timer = short_of_memory_.try_emplace(ticket->serial, device_.loop).first->second;
  const auto pause = std::clamp<Clock::duration>(waited / 2, kShortestMemoryPause, kLongestMemoryPause);
  ticket->waited_for_memory += pause;
  timer.set(pause, [this, ticket] {
    short_of_memory_.erase(ticket->serial);
    wake(ticket);
  });
}

void DeviceService::release_held() {
  for (auto& [serial, ticket] : std::exchange(held_, {})) wake(std::move(ticket));
}

/// Waiting for the events that have already arrived is what makes a batch. No time passes for it.
void DeviceService::advance_soon() {
  if (is_open() && !advance_timer_.is_set()) advance_timer_.set({}, [this] { advance(); });
}

void DeviceService::advance() {
  if (worker_.is_failing()) std::ranges::move(dispatcher_.queue().take_all(), std::back_inserter(woken_));
  admit_woken();
  if (std::exchange(has_cancelled_, false)) tuner_.drop_abandoned();
  share_device();
  if (tickets_ > held_.size()) {
    last_used_ = Clock::now();
  } else if (is_draining_) {
    continue_draining();
  }
  if (!is_draining_ && dispatcher_.queued() == 0 && in_flight_.load().tickets == 0) idle_searches_.consider();
  consider_idle_exit();
}

/// While a search waits for the device, only users with a lower standing than its own get more work onto it.
void DeviceService::share_device() {
  const auto claimant = tuner_.claimant();
  if (!tuner_.holds_device()) {
    const bool is_jobs_turn = std::exchange(is_jobs_turn_, !claimant);
    dispatcher_.dispatch([&](std::uint32_t uid) {
      return !claimant ||
             (uid == claimant ? is_jobs_turn : device_.shares.standing(uid) < device_.shares.standing(*claimant));
    });
  }
  if (in_flight_.is_reserved()) return;
  const bool is_running = in_flight_.load().tickets > 0;
  tuner_.advance({is_running, is_running || dispatcher_.queued() > 0 || idle_searches_.is_too_early()});
  if (claimant && !tuner_.claimant()) {
    is_jobs_turn_ = true;
    advance_soon();
  }
}

void DeviceService::consider_idle_exit() {
  const auto limit = device_.config.idle_worker_exit;
  if (exit_timer_.is_set() || limit.count() == 0 || !worker_.is_ready()) return;
  const auto left = last_used_ + limit - Clock::now();
  if (left.count() > 0 || load() > 0 || device_.ledger->bytes > 0) {
    exit_timer_.set(left.count() > 0 ? left : limit, [this] { advance(); });
    return;
  }
  spdlog::info("{} is idle, so its workers leave", label());
  worker_.dismiss();
  tuner_.stop_worker();
}

void DeviceService::drain(ListValues list_values, Drained then) {
  is_draining_ = true;
  list_values_ = std::move(list_values);
  on_drained_.push_back(std::move(then));
  advance_soon();
}

void DeviceService::continue_draining() {
  if (values_being_saved_ > 0 || (on_drained_.empty() && worker_.pid() == 0)) return;
  for (const ValuePtr& value : list_values_()) {
    if (value->backing || value->copies.devices() != std::vector<Scheduler*>{this}) continue;
    const auto fetch = make_local<InternalTicket>(Kind::fetch, 0, [this](Ticket& ended) {
      --values_being_saved_;
      advance_soon();
      if (ended.failure && ended.failure->code != Code::lost_input) end_draining(ended.failure);
    });
    fetch->inputs[0] = value;
    ++values_being_saved_;
    submit(fetch);
  }
  if (values_being_saved_ > 0) return;
  worker_.dismiss();
  tuner_.drop_all();
  spdlog::info("{} is drained", label());
  for (const Drained& then : std::exchange(on_drained_, {})) then(std::nullopt);
}

void DeviceService::end_draining(const std::optional<Failure>& failure) {
  is_draining_ = false;
  for (const Drained& then : std::exchange(on_drained_, {})) then(failure);
  release_held();
  advance_soon();
}

void DeviceService::resume() { end_draining(Failure{Code::denied, label() + " was resumed before it had drained"}); }

bool DeviceService::is_stalled() const {
  return dispatcher_.queued() > 0 && in_flight_.load().tickets == 0 && tuner_.tasks() == 0 && worker_.is_ready() &&
         !advance_timer_.is_set();
}

std::string_view DeviceService::state() const {
  if (is_draining_) return on_drained_.empty() ? "drained" : "draining";
  if (worker_.is_failing()) return "failing";
  if (worker_.is_ready()) return "ready";
  return worker_.pid() != 0 || dispatcher_.queued() > 0 ? "starting" : "asleep";
}

json::object DeviceService::status() const {
  const auto running = static_cast<std::size_t>(in_flight_.load().tickets);
  json::object status = {{"device", label()},
                         {"state", state()},
                         {"environment", to_json(device_.choices->environment())},
                         {"memory_bytes", device_.capacity()},
                         {"resident_bytes", device_.ledger->bytes},
                         {"queued", tickets_ - std::min(tickets_, running)},
                         {"running", running},
                         {"awaiting_memory", short_of_memory_.size()},
                         {"tuning", tuner_.tasks()},
                         {"awaiting_search", idle_searches_.waiting()},
                         {"searches", tuner_.searches()},
                         {"launches", in_flight_.counts().launches},
                         {"merged_jobs", in_flight_.counts().merged_jobs},
                         {"replays", in_flight_.counts().replays},
                         {"restarts", worker_.losses()},
                         {"worker_pid", worker_.pid()},
                         {"searcher_pid", tuner_.worker_pid()}};
  if (!device_.name.uuid.empty()) status["uuid"] = device_.name.uuid;
  if (!worker_.trouble().empty()) status["last_fault"] = worker_.trouble();
  return status;
}

}  // namespace fkq
