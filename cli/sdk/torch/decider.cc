#include "cli/sdk/torch/decider.h"

#include <link.h>

#include <algorithm>

#include "cli/sdk/torch/comparison.h"
#include "kernels/problem/key.h"
#include "kernels/runtime/offsets.h"

namespace fkq::torch {
namespace {

using Clock = std::chrono::steady_clock;

/// A range that has come in more sizes than this belongs to a program whose sizes change.
constexpr int kMostFixedSizes = 2;
/// A check takes the operands once more, with workspaces. As much again must be left for the program.
constexpr int kSpareTimesNeed = 4;
constexpr std::int64_t kCallsBeforeRetry = 16;
/// What PyTorch's `copy_` takes on the host.
constexpr double kCopyHostUs = 8;
/// A race takes about as long as a hundred calls, so after these it adds a tenth.
constexpr std::int64_t kCallsBeforeDeferredRace = 1024;

/// A private daemon that searches for this program should load the same ones.
void note_library_folders(Tally& tally) {
  const auto note = [](dl_phdr_info* library, std::size_t /*size*/, void* its_tally) {
    const std::filesystem::path path = library->dlpi_name;
    const std::string name = path.filename();
    if (name.starts_with("libcublasLt.so") || name.starts_with("libcudnn.so"))
      static_cast<Tally*>(its_tally)->add({{"libraries", as_valid_text(path.parent_path().lexically_normal())}});
    return 0;
  };
  dl_iterate_phdr(note, &tally);
}

bool has_spare_memory(const Device& device, const Statement& statement, const Caller& caller) {
  const Problem& problem = statement.job.work.problem;
  if (statement.device < 0 || problem.deterministic) return true;
  return caller.spare_bytes() >= kSpareTimesNeed * (problem.bytes() + device.rates().cache_bytes);
}

/// Lets the plan serve untimed for now, if its route has won clearly at other sizes.
void defer_race(Decision& decision, const Demand& demand) {
  if (!demand.may_defer_race || decision.plan == nullptr || decision.is_raced || decision.race_at > 0) return;
  const auto win = decision.similar_races().reliable_win();
  if (!win) return;
  decision.race_at = decision.calls() + kCallsBeforeDeferredRace;
  // The decider will not see the calls that come meanwhile.
  decision.was_called_with_gradients = true;
  decision.note_race(win->result, json::string(win->key));
}

}  // namespace

void launch(const Decision& decision, const Kernel& plan, const Statement& statement, Caller& caller, void* output) {
  const Buffer workspace = plan.workspace_bytes() > 0 ? caller.allocate(plan.workspace_bytes()) : nullptr;
  const Buffer prepared = plan.prepared_bytes() > 0 ? caller.allocate(plan.prepared_bytes()) : nullptr;
  Arguments arguments = statement.arguments_of(caller.call());
  arguments.outputs = {&output, 1};
  arguments.workspace = workspace.get();
  arguments.prepared = prepared.get();
  std::vector<Buffer> aligned;
  std::vector<Copy> copies;
  for (int role = 0; role < kRoleCount; ++role) {
    if (!statement.needs_copy[role]) continue;
    const std::int64_t bytes = statement.job.work.problem.inputs[role]->bytes();
    copies.push_back({aligned.emplace_back(caller.allocate(bytes)).get(), arguments.inputs[role], bytes});
    arguments.inputs[role] = copies.back().to;
  }
  const auto enqueue = [&](Stream& stream) {
    for (const Copy& copy : copies) stream.transfer(copy);
    const Problem& problem = statement.job.work.problem;
    if (statement.device < 0 && problem.has(kOffsets))
      require_ordered_offsets(stream, problem, arguments.inputs[kOffsets]);
    if (prepared) plan.prepare(stream, arguments);
    plan.launch(stream, arguments);
  };
  decision.context->on_stream(caller.call().stream, std::cref(enqueue));
}

Decider::Decider(Tally& tally, std::filesystem::path only_choices)
    : tally_(tally), only_choices_(std::move(only_choices)) {}

void Decider::count_capture(int change) {
  const std::scoped_lock lock(mutex_);
  captures_ = std::max(captures_ + change, 0);
}

void Decider::charge(CheckBudget::Time since) {
  const double seconds = std::chrono::duration<double>(Clock::now() - since).count();
  budget_.spend(seconds);
  tally_.add_overhead(seconds);
}

Decider::OpenDevice& Decider::open(int index) {
  const auto [found, is_new] = devices_.try_emplace(index);
  OpenDevice& device = found->second;
  try {
    if (is_new) {
      device.context = std::make_unique<Context>(index < 0 ? "cpu" : fmt::format("cuda:{}", index));
      device.context->use_usual_plugins();
      if (only_choices_.empty()) {
        device.context->use_usual_choices();
      } else {
        device.context->change_choices([&](Choices& choices) { choices.read_export(only_choices_); });
      }
      device.stream = device.context->make_stream();
      if (index >= 0) note_library_folders(tally_);
    }
  } catch (const std::exception& error) {
    device.trouble = error.what();
    tally_.add({{"remark", as_valid_text(device.trouble)}});
  }
  if (!device.trouble.empty()) fail(Code::unsupported, "fkq cannot use its device");
  return device;
}

void Decider::on_callers_stream(int index, Caller& caller, const std::function<void(Stream&)>& work) {
  const OpenDevice& device = open(index);
  Stream& stream = *device.stream;
  device.context->device().while_current([&] {
    stream.borrow(caller.call().stream);
    // The program's own work comes first, and is not charged.
    stream.wait();
    const auto start = Clock::now();
    stream.use_allocator([&](std::int64_t bytes) { return caller.allocate(bytes); });
    const auto give_back = [&] {
      stream.use_allocator({});
      stream.release_memory();
      charge(start);
    };
    try {
      work(stream);
    } catch (...) {
      give_back();
      throw;
    }
    give_back();
  });
}

/// A graph is warmed up on a stream other than the default, perhaps only once, and is then captured for good.
bool Decider::is_due(const Decision& decision, const Caller& caller) {
  const bool is_likely_to_repeat = decision.calls() > 1 || decision.is_stored || caller.call().stream != nullptr;
  if (!is_likely_to_repeat) return false;
  if (decision.range->sizes <= kMostFixedSizes && budget_.gives_advance()) return true;
  const std::chrono::duration<double> saved = std::chrono::nanoseconds(saved_ns_);
  return budget_.has_credit(Clock::now(), saved.count());
}

void Decider::look_up(Decision& decision, const Statement& statement, bool is_reported) {
  const auto start = Clock::now();
  Context& context = *open(statement.device).context;
  decision.is_looked_up = true;
  if (is_reported) decision.note({{"model", context.device().environment().model}});
  if (auto built = context.build_if_checked(statement.job)) decision.adopt(context, *std::move(built));
  const Problem& problem = statement.job.work.problem;
  decision.is_stored =
      decision.plan != nullptr || std::ranges::count(context.records_near(problem), problem, &Record::problem) > 0;
  charge(start);
}

void Decider::run_race(Decision& decision, const Statement& statement, Caller& caller, Stream& stream,
                       const Demand& demand) {
  const Device& device = decision.context->device();
  const Operand& out = statement.job.work.problem.out;
  // Another thread's launch may have failed meanwhile.
  const Kernel* const plan = decision.plan;
  if (plan == nullptr) return;
  const RaceResult result = race(device, stream, caller, [&] {
    const Buffer output = caller.allocate(out.bytes());
    launch(decision, *plan, statement, caller, output.get());
  });
  const Cost copy{device.rates().launch_us + 2 * static_cast<double>(out.bytes()) / device.rates().bytes, kCopyHostUs};
  decision.has_lost = !result.fkq_wins();
  decision.has_lost_with_copy = !result.fkq_wins(copy);
  decision.is_raced = true;
  decision.note_race(result, nullptr);
  if (!demand.is_explicit) decision.similar_races().add(result, key_of(statement.job.work.problem));
  if (decision.has_lost) decision.note_reason("PyTorch is faster");

  // The check would hold against PyTorch the rows that it leaves unwritten, and lacks its padding of scales.
  if (statement.job.work.problem.is_compound()) return;
  // What libraries get wrong depends on the summed axis, which is the same throughout a range.
  if (demand.is_explicit || std::exchange(decision.range->is_original_checked, true)) return;
  const std::string fault = check_original(device, stream, caller, statement);
  if (!fault.empty()) decision.note({{"pytorch_fault", fault}});
}

void Decider::check_and_race(Decision& decision, const Statement& statement, Caller& caller, const Demand& demand) {
  Context& context = *open(statement.device).context;
  const auto require_choice = [&](const auto& has_one) {
    if (!only_choices_.empty() && !demand.is_explicit && !has_one())
      fail(Code::unsupported, "the file of choices has none for it");
  };
  require_choice([&] { return !context.records_near(statement.job.work.problem).empty(); });
  const auto start = Clock::now();
  const bool has_room = has_spare_memory(context.device(), statement, caller);
  charge(start);
  if (!has_room) fail(Code::out_of_memory, "memory is short");
  on_callers_stream(statement.device, caller, [&](Stream& stream) {
    if (decision.plan == nullptr || decision.effort < demand.effort) {
      Job job = statement.job;
      job.tune = demand.effort;
      // The context checks on a stream of its own, and PyTorch's memory may still be in use on the caller's.
      const Allocator allocator = [&](std::int64_t bytes) {
        Buffer memory = caller.allocate(bytes);
        stream.wait();
        return memory;
      };
      Context::Built built = context.build(job, std::nullopt, allocator);
      require_choice([&] { return built.source != Origin::heuristic; });
      decision.adopt(context, std::move(built));
      decision.effort = demand.effort;
    }
    defer_race(decision, demand);
    if (demand.races && !demand.is_met_by(decision)) run_race(decision, statement, caller, stream, demand);
  });
}

void Decider::advance(Decision& decision, const Statement& statement, Caller& caller, const Demand& demand,
                      std::int64_t calls_in_all) {
  const bool is_deterministic = statement.job.work.problem.deterministic;
  const bool is_for_good = is_deterministic || demand.is_repeatable || !only_choices_.empty();
  const bool is_urgent = is_for_good || demand.is_explicit;
  std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock && !is_urgent) return;
  if (!lock) lock.lock();
  if (decision.is_final || demand.is_met_by(decision)) return;
  if (captures_ > 0 || caller.is_capturing()) return decision.note_reason("it had no plan when a graph was captured");

  // Such a call may be repeated yet, and it got what the problem has now.
  const bool is_too_late = demand.is_repeatable && decision.was_called_with_gradients && !demand.is_explicit;
  if (static_cast<Autograd>(caller.call().autograd) != Autograd::off) decision.was_called_with_gradients = true;
  try {
    if (is_too_late) fail(Code::over_limit, "it was first called before training began");
    if (!decision.is_looked_up) look_up(decision, statement, !is_deterministic && only_choices_.empty());
    defer_race(decision, demand);
    if (!is_urgent && demand.is_met_by(decision)) return;
    if (!is_urgent && !is_due(decision, caller))
      return decision.note_reason("it came too seldom, or too early, for its plan to be checked");
    if (decision.calls() < decision.retry_at) return;
    const bool is_counted = is_for_good && !demand.is_explicit && only_choices_.empty();
    if (is_counted && !budget_.admit_by_count(calls_in_all))
      fail(Code::over_limit, "too many problems had to be decided at their first call");
    if (!demand.is_met_by(decision)) check_and_race(decision, statement, caller, demand);
  } catch (const Error& error) {
    const bool lacks_memory = error.code() == Code::out_of_memory;
    if (lacks_memory && is_deterministic) throw;
    decision.note_reason(lacks_memory ? "memory was too short to check its plan" : error.what());
    decision.retry_at = 2 * decision.calls() + kCallsBeforeRetry;
    if (!lacks_memory) decision.is_final = true;
  }
  if (is_for_good && !demand.is_met_by(decision)) decision.is_final = true;
}

void Decider::verify(Decision& decision, const Statement& statement, Caller& caller, const void* output) try {
  const std::scoped_lock lock(mutex_);
  if (captures_ > 0 || caller.is_capturing()) return;
  on_callers_stream(statement.device, caller, [&](Stream& stream) {
    const Difference found = compare_results(stream, caller, statement, output);
    // JSON has no infinity.
    const double largest = std::min(found.largest, std::numeric_limits<double>::max());
    const json::object known = decision.description();
    if (!known.contains("difference") || number_at(known, "difference") < largest)
      decision.note({{"difference", largest}, {"largest_value", found.scale}});
  });
} catch (const Error& error) {
  decision.note({{"note", as_valid_text(fmt::format("a call could not be verified: {}", error.what()))}});
}

}  // namespace fkq::torch
