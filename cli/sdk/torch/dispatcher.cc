#include "cli/sdk/torch/dispatcher.h"

#include <bit>

namespace fkq::torch {
namespace {

bool out_overlaps(const Statement& statement, const Call& call, int role) {
  const Problem& problem = statement.job.work.problem;
  if (statement.out < 0 || !problem.has(role)) return false;
  const auto start_of = [&](int place) { return reinterpret_cast<std::intptr_t>(call.addresses[place]); };
  const std::intptr_t ahead = start_of(statement.out) - start_of(statement.inputs[role]);
  return ahead < problem.inputs[role]->bytes() && -ahead < problem.out.bytes();
}

bool can_write_to_out(const Statement& statement, const Call& call) {
  for (int role = 0; role < kRoleCount; ++role) {
    if (out_overlaps(statement, call, role)) return false;
  }
  return statement.out_fits;
}

/// PyTorch refuses most such calls.
bool out_is_other_view_of_addend(const Statement& statement, const Call& call) {
  if (!out_overlaps(statement, call, kAddend)) return false;
  return !statement.out_is_like_addend || call.addresses[statement.out] != call.addresses[statement.inputs[kAddend]];
}

}  // namespace

Dispatcher::Dispatcher(Tally& tally, const RunOptions& options)
    : options_(options), signatures_(tally), decider_(tally, options.only_choices) {}

/// `request` is null unless the operator is a fused one.
Demand Dispatcher::demand_of(const Statement& statement, const Call& call, const FusedRequest* request) const {
  const bool is_deterministic = statement.job.work.problem.deterministic;
  const bool may_time = !is_deterministic && options_.only_choices.empty();
  Demand demand{.races = may_time && !options_.takes_all, .is_explicit = options_.takes_all};
  if (request == nullptr) {
    demand.is_repeatable = is_training_;
    // A result for `out` may have to be copied. A call on another stream may warm up a graph, which keeps its kernel.
    const bool is_plain = statement.out < 0 && call.stream == nullptr;
    demand.may_defer_race = demand.races && !demand.is_repeatable && is_plain;
    return demand;
  }
  demand.is_explicit = true;
  demand.races = demand.races && request->races;
  if (may_time) demand.effort = request->effort;
  return demand;
}

std::optional<Answer> Dispatcher::run_plan(const Signature& signature, Caller& caller, const Demand& demand) {
  Decision& decision = *signature.decision;
  const Statement& statement = *signature.statement;
  const Call& call = caller.call();
  const Kernel* const plan = decision.plan;
  if (plan == nullptr || (demand.races && decision.has_lost)) return std::nullopt;
  if (out_is_other_view_of_addend(statement, call)) {
    decision.note_reason("its output is another view of its addend");
    return std::nullopt;
  }
  const bool writes_to_out = can_write_to_out(statement, call);
  if (statement.out >= 0 && !writes_to_out && demand.races && decision.has_lost_with_copy) {
    decision.note_reason("PyTorch is faster where it writes in place, or to an output with gaps");
    return std::nullopt;
  }
  if (!decision.is_kept && caller.is_capturing()) decision.is_kept = true;

  void* const output = writes_to_out ? call.addresses[statement.out] : caller.make_output(statement.result);
  launch(decision, *plan, statement, caller, output);
  decider_.add_savings(decision.gain_ns);
  const auto taken = static_cast<std::uint64_t>(decision.count_taken());
  if (options_.verifies && std::has_single_bit(taken)) decider_.verify(decision, statement, caller, output);
  return writes_to_out ? Answer::in_out_argument : Answer::in_output;
}

std::optional<Answer> Dispatcher::take(const Signature& signature, Caller& caller, const FusedRequest* request) {
  Decision& decision = *signature.decision;
  const Statement& statement = *signature.statement;
  const Demand demand = demand_of(statement, caller.call(), request);
  if (statement.device < 0 && !demand.is_explicit && !races_on_cpu_) {
    decision.note_reason("it runs on the CPU");
    return std::nullopt;
  }
  try {
    if (!decision.is_final && !demand.is_met_by(decision))
      decider_.advance(decision, statement, caller, demand, calls_);
    if (demand.is_repeatable && !demand.is_explicit && decision.plan != nullptr) decision.is_kept = true;
    return run_plan(signature, caller, demand);
  } catch (const Error& error) {
    // No input has been written to, so PyTorch can start afresh. If the device is broken, PyTorch says so.
    const bool lacks_memory = error.code() == Code::out_of_memory;
    if (lacks_memory && statement.job.work.problem.deterministic) return Answer::out_of_memory;
    decision.note_reason(lacks_memory ? "memory was too short for its plan" : error.what());
    if (lacks_memory) return std::nullopt;
    decision.is_final = true;
    decision.plan = nullptr;
    return std::nullopt;
  }
}

Answer Dispatcher::offer(Caller& caller, FusedRequest& request) {
  const Call& call = caller.call();
  const bool is_fused = operator_rows()[call.op].is_fused();
  if (static_cast<Autograd>(call.autograd) == Autograd::recording && !is_fused) is_training_ = true;
  const auto signature = signatures_.find(caller);
  if (!signature) return Answer::left;

  std::optional<Answer> answer;
  if (!is_fused || !request.only_states) {
    signature->decision->count_call();
    signature->decision->last_call = ++calls_;
    if (signature->statement) answer = take(*signature, caller, is_fused ? &request : nullptr);
  }
  if (is_fused) {
    request.last_decision = signature->decision;
    request.was_last_taken = answer.has_value();
  }
  return answer.value_or(caller.has_original_result() ? Answer::in_original : Answer::left);
}

}  // namespace fkq::torch
