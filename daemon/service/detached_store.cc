#include "daemon/service/detached_store.h"

#include <spdlog/spdlog.h>

namespace fkq {

void describe_row(const HistoryRow& row, json::object& description) {
  description["result"] = to_json(row.result);
  description["problem"] = row.problem;
  description["submitted_us"] = row.submitted_at.us;
}

HistoryRow row_in(const json::value& description, std::uint32_t uid) {
  return {result_from_json(description.at("result").as_object()), string_at(description, "problem"), uid,
          Timestamp::stored(number_at<std::int64_t>(description, "submitted_us"))};
}

std::vector<Spool::Found> DetachedStore::recover() {
  std::vector<Spool::Found> files = spool_.list();
  // Results go first, so that a job's file knows whether it has one.
  std::ranges::sort(files, std::greater(), &Spool::Found::kind);
  std::vector<Spool::Found> unfinished;
  for (const Spool::Found& found : files) {
    const auto [id, uid] = found.label;
    host_.state.history().skip_to(id + 1);
    if (found.kind == Kind::result) {
      results_.try_emplace(id, found.label, charge(uid, found.bytes), found.written_at);
    } else if (!results_.contains(id)) {
      unfinished.push_back(found);
    } else {
      // The daemon ended between the result and the end of the job's file, so the row may be missing.
      try {
        Spool::verify(spool_.open(found.label, Kind::result));
        record_result(spool_, host_.state.history(), found.label);
      } catch (const std::exception& error) {
        spdlog::error("detached job {}: {}", id, error.what());
      }
    }
  }
  return unfinished;
}

void DetachedStore::record_result(const Spool& spool, History& history, const Spool::Label& label) {
  history.add(row_in(spool.open(label, Kind::result).description, label.uid));
  history.commit_waiting();
  spool.remove(label, Kind::job);
}

void DetachedStore::keep_result(const Spool::Label& label, const HistoryRow& row, Outcome outcome,
                                BackgroundThread::Done then) {
  describe_row(row, outcome.description);
  const auto write = [spool = spool_, &history = host_.state.history(), label, outcome] {
    if (!std::filesystem::exists(spool.path(label, Kind::result))) {
      // The inputs may have been damaged while the job waited.
      if (outcome.draft) Spool::verify(spool.open(label, Kind::job));
      const File draft = outcome.draft ? outcome.draft : spool.draft(label);
      spool.publish(label, Kind::result, draft, outcome.bytes, outcome.description);
    }
    record_result(spool, history, label);
  };
  host_.thread_of(label.uid).add(write, [this, label, then = std::move(then)](const std::optional<Failure>& failure) {
    std::error_code missing;
    const auto bytes = static_cast<std::int64_t>(std::filesystem::file_size(spool_.path(label, Kind::result), missing));
    if (failure && missing) return then(failure);
    results_.try_emplace(label.id, label, charge(label.uid, bytes), host_.state.clock().now());
    then(std::nullopt);
  });
}

void DetachedStore::verify(const Spool::Label& label, Kind kind, std::function<void(const Verified&)> then) {
  const auto verified = std::make_shared<Verified>();
  const auto read = [spool = spool_, label, kind, verified] {
    try {
      verified->opened = spool.open(label, kind);
      Spool::verify(verified->opened);
    } catch (const Damage&) {
      verified->is_damaged = true;
      throw;
    }
  };
  host_.thread_of(label.uid).add(read, [verified, then = std::move(then)](const std::optional<Failure>& failure) {
    verified->failure = failure;
    then(*verified);
  });
}

/// Every user sees the report, so it quotes nothing from the file.
void DetachedStore::report_damage(const Spool::Label& label, Kind kind, std::string_view loss) {
  const std::filesystem::path path = spool_.path(label, kind);
  std::string report;
  try {
    report = move_aside(path, Damage("it does not match its checksum"));
  } catch (const std::filesystem::filesystem_error&) {
    report = path.string() + " is damaged or gone.";
  }
  host_.state.damage().add(fmt::format("{} Detached job {} {}.", report, label.id, loss));
}

void DetachedStore::verify_result(const Spool::Label& label, std::function<void(const Verified&)> then) {
  verify(label, Kind::result, [this, id = label.id, then = std::move(then)](const Verified& result) {
    // It may have been discarded meanwhile.
    const auto found = results_.find(id);
    if (result.is_damaged && found != results_.end()) replace_damaged(found->second, result.failure);
    then(result);
  });
}

/// With a failure that says so. The history keeps the row of the job as it ran.
void DetachedStore::replace_damaged(Kept& kept, const std::optional<Failure>& failure) try {
  if (std::exchange(kept.was_replaced, true)) return;
  report_damage(kept.label, Kind::result, "has lost its result");
  spool_.remove(kept.label, Kind::job);
  json::object description;
  describe_row({{.id = kept.label.id, .state = State::failed, .failure = failure}}, description);
  spool_.publish(kept.label, Kind::result, spool_.draft(kept.label), 0, description);
} catch (const Error& error) {
  spdlog::error("detached job {}: {}", kept.label.id, error.what());
}

void DetachedStore::check_results() {
  if (!std::exchange(is_checking_, true)) check_results_after(0);
}

/// One at a time, so that neither their users' requests nor a stop wait long.
void DetachedStore::check_results_after(std::int64_t id) {
  const auto next = results_.upper_bound(id);
  is_checking_ = next != results_.end();
  if (!is_checking_) return;
  verify_result(next->second.label,
                [this, checked = next->first](const Verified& /*result*/) { check_results_after(checked); });
}

Spool::Label DetachedStore::own_result(std::uint32_t uid, std::int64_t id) const {
  const auto found = results_.find(id);
  if (found != results_.end() && found->second.label.uid == uid) return found->second.label;
  fail(Code::not_found, "you have no detached job {}; a result expires after {} s", id,
       host_.config.keep_detached.count());
}

void DetachedStore::deliver(std::uint32_t uid, std::int64_t id, const Reply& reply) {
  verify_result(own_result(uid, id), [reply](const Verified& result) {
    if (result.failure) return reply.fail(*result.failure);
    json::object description = result.opened.description;
    json::object answer = description["result"].is_object() ? description["result"].get_object() : json::object();
    if (answer["state"] == "done")
      answer.insert({{"outputs", description["outputs"]}, {"note", description["note"]}, {"fd", 0}});
    reply.send(answer, answer.contains("fd") ? result.opened.file : File());
  });
}

void DetachedStore::discard(std::uint32_t uid, std::int64_t id) {
  for (const Kind kind : {Kind::job, Kind::result}) spool_.remove(own_result(uid, id), kind);
  results_.erase(id);
}

std::vector<Spool::Label> DetachedStore::results(std::uint32_t uid, std::int64_t after_id, std::size_t most) const {
  std::vector<Spool::Label> labels;
  for (auto next = results_.upper_bound(after_id); next != results_.end() && labels.size() < most; ++next) {
    if (next->second.label.uid == uid) labels.push_back(next->second.label);
  }
  return labels;
}

void DetachedStore::remove_expired() {
  const std::int64_t oldest = host_.state.clock().cutoff(host_.config.keep_detached);
  for (auto next = results_.begin(); next != results_.end();) {
    const Kept& kept = next++->second;
    if (kept.finished_at < oldest) discard(kept.label.uid, kept.label.id);
  }
}

}  // namespace fkq
