#include "daemon/service/journal.h"

#include <algorithm>

namespace fkq {

Result JobTicket::result() const {
  Result result{id,
                recipe->job.name,
                state,
                device != nullptr ? device->label() : "",
                recipe->key,
                program ? program->text : "",
                recipe->job.shape,
                recipe->problem().out.dtype,
                source,
                device_us,
                batch_size,
                failure};
  if (merged) result.choice = "merge > " + merged->text;
  return result;
}

void Histogram::add(double value, std::int64_t count) {
  counts_[std::ranges::lower_bound(bounds_, value) - bounds_.begin()] += count;
  sum_ += value * static_cast<double>(count);
}

json::object Histogram::to_json() const {
  return {{"bounds", to_array(bounds_)}, {"counts", to_array(counts_)}, {"sum", sum_}};
}

bool Journal::continues_run(const JobTicket& ticket) const {
  if (!run_ || run_->count == kLongestRun || ticket.state != State::done || run_->result.state != State::done)
    return false;
  const Result& first = run_->result;
  return ticket.id == first.id + run_->count && ticket.uid == run_->uid &&
         ticket.submitted_at.us == run_->submitted_at.us && ticket.program == program_ && ticket.merged == merged_ &&
         ticket.source == first.source && ticket.device_us == first.device_us &&
         ticket.batch_size == first.batch_size && ticket.recipe->job.name == first.name;
}

void Journal::add(const JobTicket& ticket) {
  if (continues_run(ticket)) {
    ++run_->count;
    return;
  }
  add(ticket.row());
  program_ = ticket.program;
  merged_ = ticket.merged;
}

void Journal::add(HistoryRow row) {
  flush();
  run_ = std::move(row);
  if (!flush_timer_.is_set()) flush_timer_.set({}, [this] { flush(); });
}

void Journal::count(const HistoryRow& row) {
  by_state_.at(static_cast<std::size_t>(row.result.state)) += row.count;
  if (row.result.state != State::done) return;
  by_source_.at(static_cast<std::size_t>(row.result.source)) += row.count;
  batch_sizes_.add(row.result.batch_size, row.count);
  latencies_.add(std::chrono::duration<double>(row.submitted_at.age()).count(), row.count);
}

void Journal::flush() {
  if (!run_) return;
  count(*run_);
  history_.add(*std::exchange(run_, std::nullopt));
  program_ = merged_ = nullptr;
}

void Journal::report(json::object& status) {
  flush();
  json::object jobs;
  json::object sources;
  for (std::size_t state = 0; state < by_state_.size(); ++state)
    jobs[name_of(static_cast<State>(state))] = by_state_.at(state);
  for (std::size_t source = 0; source < by_source_.size(); ++source)
    sources[name_of(static_cast<Origin>(source))] = by_source_.at(source);
  status["jobs"] = jobs;
  status["sources"] = sources;
  status["batch_sizes"] = batch_sizes_.to_json();
  status["latencies_s"] = latencies_.to_json();
}

}  // namespace fkq
