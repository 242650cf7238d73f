#include "cli/sdk/torch/signatures.h"

#include <xxhash.h>

#include <algorithm>

#include "kernels/plan/range.h"
#include "kernels/problem/key.h"

namespace fkq::torch {
namespace {

Fingerprint fingerprint_of(const Call& call) {
  thread_local std::string bytes;
  const Operator& op = operators_for_shims()[call.op];
  bytes.assign(reinterpret_cast<const char*>(call.words.data()), call.word_count * sizeof(std::int64_t));
  bytes += static_cast<char>(call.op);
  bytes += static_cast<char>(call.flags);
  for (int place = 0; place < op.argument_count; ++place) {
    const bool is_number = (op.numbers >> place & 1) != 0;
    const auto misalignment = reinterpret_cast<std::uintptr_t>(call.addresses[place]) % kFullAlignment;
    bytes += is_number ? static_cast<char>(class_of(call.numbers[place])) : static_cast<char>(misalignment);
  }
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return {hash.low64, hash.high64};
}

}  // namespace

std::shared_ptr<const Signature> Signatures::find(Caller& caller) {
  const Fingerprint fingerprint = fingerprint_of(caller.call());
  {
    const std::scoped_lock lock(mutex_);
    if (const auto found = signatures_.find(fingerprint); found != signatures_.end()) return found->second;
  }

  Signature signature;
  std::string reason;
  try {
    signature.statement = state(caller.call(), [&] { return caller.run_original(); });
  } catch (const Error& error) {
    // Its error may be one that passes, such as a lack of memory.
    if (error.code() == Code::unsupported) return nullptr;
    reason = error.what();
  }
  const OperatorRow& row = operator_rows()[caller.call().op];
  const std::scoped_lock lock(mutex_);
  if (signatures_.size() >= kMostSignatures) make_room();
  signature.decision =
      signature.statement ? decision_for(*signature.statement, row.is_fused()) : decision_for(row.name, reason);
  return signatures_.try_emplace(fingerprint, std::make_shared<const Signature>(std::move(signature))).first->second;
}

/// A fused operator races against other code than PyTorch's operator for the same problem does.
std::shared_ptr<Decision> Signatures::decision_for(const Statement& statement, bool is_fused) {
  const Problem& problem = statement.job.work.problem;
  const std::string bytes = canonical_bytes(problem);
  std::shared_ptr<Decision>& decision = decisions_[fmt::format("{} {} {}", statement.device, is_fused, bytes)];
  if (decision) return decision;
  decision =
      std::make_shared<Decision>(tally_, json::object{{"job", parse_json(statement.job.line)}, {"key", key_of(bytes)}});
  const RangePosition position = position_of(problem);
  decision->alignment = position.aligned;
  std::shared_ptr<RangeState>& range = ranges_[fmt::format("{} {}", statement.device, position.range)];
  if (!range) range = std::make_shared<RangeState>();
  ++range->sizes;
  decision->range = range;
  return decision;
}

std::shared_ptr<Decision> Signatures::decision_for(std::string_view op, const std::string& reason) {
  std::shared_ptr<Decision>& decision = decisions_[fmt::format("{} {}", op, reason)];
  if (decision) return decision;
  decision = std::make_shared<Decision>(tally_, json::object{{"op", op}, {"reason", reason}});
  decision->is_final = true;
  decision->is_kept = true;
  return decision;
}

/// Signatures are quick to make again, so all go. Of the decisions, half of those that may be forgotten do.
void Signatures::make_room() {
  signatures_.clear();
  std::vector<std::int64_t> last_calls;
  for (const auto& [name, decision] : decisions_) {
    if (!decision->is_kept) last_calls.push_back(decision->last_call);
  }
  if (last_calls.size() <= kMostSignatures / 2) return;
  const auto newest_to_go = last_calls.end() - kMostSignatures / 2 - 1;
  std::ranges::nth_element(last_calls, newest_to_go);
  std::erase_if(decisions_,
                [&](const auto& entry) { return !entry.second->is_kept && entry.second->last_call <= *newest_to_go; });
  std::erase_if(ranges_, [](const auto& entry) { return entry.second.use_count() == 1; });
}

}  // namespace fkq::torch
