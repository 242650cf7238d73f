#include "cli/fkq/logs/calls.h"

namespace fkq {

void Calls::add(std::string_view call, Translate translate, Logger logger) {
  constexpr std::size_t kMostBytes = 8 << 20;
  is_empty_ = false;
  if (const auto known = by_text_.find(call); known != by_text_.end()) {
    ++known->second->count;
    return;
  }
  Counted& fresh = counted_.emplace_back(Counted{std::string(call), translate, 1, logger});
  by_text_.emplace(fresh.call, &fresh);
  bytes_ += call.size() + 2 * sizeof(Counted);
  if (bytes_ > kMostBytes) flush();
}

void Calls::skip(std::string_view reason, std::int64_t calls) {
  // Reasons quote the log, so a damaged one could give any number of them.
  constexpr std::size_t kMostReasons = 40;
  is_empty_ = false;
  const std::string text(reason);
  skipped_[skipped_.size() < kMostReasons || skipped_.contains(text) ? text : "other reasons"] += calls;
}

void Calls::flush() {
  for (const auto& [call, translate, count, logger] : counted_) {
    try {
      on_job_(translate(call), count, logger);
    } catch (const Error& error) {
      skip((error.code() == Code::invalid_job ? "not a valid job: " : "") + std::string(error.what()), count);
    }
  }
  by_text_.clear();
  counted_.clear();
  bytes_ = 0;
}

}  // namespace fkq
