// What a process knows of the calls that it has met.
#pragma once

#include <unordered_map>

#include <boost/unordered/unordered_flat_map.hpp>

#include "cli/sdk/torch/caller.h"
#include "cli/sdk/torch/decision.h"
#include "cli/sdk/torch/statement.h"

namespace fkq::torch {

/// All of a call but its addresses and the values of its numbers. Several may state one problem.
struct Signature {
  /// None if no job states it.
  std::optional<Statement> statement;
  std::shared_ptr<Decision> decision;
};

/// A signature's hash of 128 bits stands for it. Comparing its hundreds of bytes would miss the cache at each call.
using Fingerprint = std::pair<std::uint64_t, std::uint64_t>;

/// Thread-safe, and bounded: when it is full, it forgets what was not called for longest.
class Signatures {
 public:
  static constexpr std::size_t kMostSignatures = 8192;

  explicit Signatures(Tally& tally) : tally_(tally) {}

  /// For a new signature, it may run PyTorch's kernel. Null if that raises an error.
  std::shared_ptr<const Signature> find(Caller& caller);

 private:
  std::shared_ptr<Decision> decision_for(const Statement& statement, bool is_fused);
  std::shared_ptr<Decision> decision_for(std::string_view op, const std::string& reason);
  void make_room();

  Tally& tally_;
  std::mutex mutex_;
  boost::unordered_flat_map<Fingerprint, std::shared_ptr<const Signature>> signatures_;
  /// By device and problem, or by operator and reason.
  std::unordered_map<std::string, std::shared_ptr<Decision>> decisions_;
  std::unordered_map<std::string, std::shared_ptr<RangeState>> ranges_;
};

}  // namespace fkq::torch
