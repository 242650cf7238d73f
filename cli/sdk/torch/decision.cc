#include "cli/sdk/torch/decision.h"

namespace fkq::torch {

Decision::Decision(Tally& tally, json::object description)
    : tally_(tally), row_(tally.add(description)), description_(std::move(description)) {}

void Decision::count_call() {
  ++row_.calls;
  ++calls_;
}

std::int64_t Decision::count_taken() {
  ++row_.taken;
  return ++taken_;
}

void Decision::note(const json::object& facts) {
  const std::scoped_lock lock(mutex_);
  for (const auto& fact : facts) {
    if (fact.value().is_null()) {
      description_.erase(fact.key());
    } else {
      description_[fact.key()] = fact.value();
    }
  }
  tally_.describe(row_, description_);
}

void Decision::note_race(const RaceResult& result, const json::value& timed_as) {
  constexpr double kNanosecondsPerMicrosecond = 1e3;
  gain_ns = static_cast<std::int64_t>(std::max(result.gain_us(), 0.0) * kNanosecondsPerMicrosecond);
  note({{"fkq_us", result.fkq.device_us},
        {"pytorch_us", result.pytorch.device_us},
        {"fkq_host_us", result.fkq.host_us},
        {"pytorch_host_us", result.pytorch.host_us},
        {"timed_as", timed_as}});
}

void Decision::note_reason(std::string_view reason) {
  const std::size_t hash = std::hash<std::string_view>()(reason);
  if (reason_hash_ == hash) return;
  const std::scoped_lock lock(mutex_);
  reason_hash_ = hash;
  description_["reason"] = as_valid_text(std::string(reason));
  tally_.describe(row_, description_);
}

json::object Decision::description() const {
  const std::scoped_lock lock(mutex_);
  return description_;
}

void Decision::adopt(Context& its_context, Context::Built built) {
  json::object facts = {{"choice", describe(built.choice.plan)}, {"source", name_of(built.source)}};
  if (!built.notes.empty()) facts["note"] = as_valid_text(built.notes.front());
  note(facts);
  if (context == nullptr) context = &its_context;
  route = describe(Plan{built.choice.plan.restatements, {.family = built.choice.plan.kernel.family}});
  is_raced = false;
  race_at = 0;
  has_lost = false;
  has_lost_with_copy = false;
  plan = plans_.emplace_back(std::move(built.kernel)).get();
}

}  // namespace fkq::torch
