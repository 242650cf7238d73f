#include "daemon/service/detached.h"

#include <spdlog/spdlog.h>

#include "daemon/protocol/tensor_source.h"
#include "daemon/service/spooled_job.h"
#include "daemon/system/gpu_grant.h"
#include "kernels/job/fields.h"

namespace fkq {
namespace {

using Kind = Spool::Kind;

/// For each user. A job holds descriptors only while it has a ticket.
constexpr int kMostActive = 32;
/// What a file takes beside its bytes.
constexpr std::int64_t kFileBytes = 8192;
constexpr std::chrono::seconds kRetryAfter{1};
constexpr int kMostDoublings = 4;

struct DetachedTicket final : ListedTicket {
  std::function<void(const DetachedTicket&)> on_finished;

 private:
  void conclude() override {
    unlink();
    std::exchange(on_finished, {})(*this);
  }
};

void describe_row(const HistoryRow& row, json::object& description) {
  description["result"] = to_json(row.result);
  description["problem"] = row.problem;
  description["submitted_us"] = row.submitted_at.us;
}

HistoryRow row_in(const json::value& description, std::uint32_t uid) {
  return {result_from_json(description.at("result").as_object()), string_at(description, "problem"), uid,
          Timestamp::stored(number_at<std::int64_t>(description, "submitted_us"))};
}

}  // namespace

Detached::Detached(Host& host, Jobs& jobs) : host_(host), jobs_(jobs), spool_(host.state.path() / "spool") {
  std::vector<Spool::Found> files = spool_.list();
  // Results go first, so that a job's file knows whether it has one.
  std::ranges::sort(files, std::greater(), &Spool::Found::kind);
  for (const Spool::Found& found : files) take_up(found, entries_.contains(found.label.id));
  if (!entries_.empty()) host_.state.history().skip_to(entries_.rbegin()->first + 1);
  if (unfinished_ > 0) spdlog::info("{} detached job(s) are waiting in the spool", unfinished_);
}

void Detached::take_up(const Spool::Found& found, bool has_result) {
  const auto [id, uid] = found.label;
  Entry& entry = entries_.try_emplace(id, found.label).first->second;
  std::int64_t bytes = found.bytes + kFileBytes;
  try {
    if (found.kind == Kind::result) {
      entry.finished_at = found.written_at;
    } else if (has_result) {
      // The daemon ended between the result and the end of the job's file, so the row may be missing.
      const Spool::Opened result = spool_.open(found.label, Kind::result);
      Spool::verify(result);
      host_.state.history().add(row_in(result.description, uid));
      host_.state.history().commit_waiting();
      spool_.remove(found.label, Kind::job);
    } else {
      entry.row = {{.id = id, .state = State::queued}, "", uid, Timestamp::stored(found.written_at * 1'000'000)};
      const json::value description = spool_.open(found.label, Kind::job).description;
      entry.row = row_in(description, uid);
      entry.priority = number_at<std::int64_t>(description, "priority");
      bytes += number_at<std::int64_t>(description, "output_bytes");
    }
  } catch (const std::exception& error) {
    spdlog::error("detached job {}: {}", id, error.what());
  }
  if (has_result) return;
  entry.space = quota_.charge(uid, bytes);
  if (entry.finished_at) return;
  ++unfinished_;
  entry.needs_verifying = true;
  enqueue(entry);
}

void Detached::start() {
  is_open_ = true;
  for (const auto& [uid, queue] : queues_) advance(uid);
}

void Detached::submit(const Request& request, const json::value& job, const json::value& note) {
  const std::uint32_t uid = request.session.peer.uid;
  const ResidentNames names = resident_names(job);
  for (const auto* some : {&names.inputs, &names.outputs}) {
    if (!some->empty())
      refuse("a detached job cannot use @{}: resident tensors do not outlast the daemon", some->front());
  }
  const RecipePtr recipe = jobs_.compile(job, request.session).recipe;
  require_usable_files(recipe->job.work, request.files);
  host_.pool.place(recipe->device);
  const SpooledJob spooled(job, *recipe);
  const auto entry = std::make_shared<Entry>();
  const auto descriptors = std::make_shared<Claim>(host_.borrow_descriptors(uid, request.files.size()));
  entry->space = quota_.claim(uid, spooled.input_bytes + spooled.output_bytes + std::ssize(request.line) + kFileBytes,
                              host_.config.spool_bytes);
  entry->label = {jobs_.next_id(), uid};
  entry->priority = recipe->job.priority;
  entry->row = {{.id = entry->label.id, .name = recipe->job.name, .state = State::queued, .key = recipe->key},
                recipe->description,
                uid,
                request.arrived_at};
  json::object description = {{"job", spooled.job},
                              {"priority", entry->priority},
                              {"outputs", spooled.outputs},
                              {"output_bytes", spooled.output_bytes},
                              {"note", note}};
  if (!request.session.gpus.empty()) description["gpus"] = request.session.gpus;
  describe_row(entry->row, description);

  const auto write = [spool = spool_, label = entry->label, spooled, description, files = request.files] {
    const File draft = spool.draft(label);
    spooled.copy_inputs(files, draft);
    spool.publish(label, Kind::job, draft, spooled.input_bytes, description);
  };
  host_.thread_of(uid).add(write,
                           [this, entry, descriptors, reply = request.reply](const std::optional<Failure>& failure) {
                             Result& result = entry->row.result;
                             if (failure) {
                               for (const Kind kind : {Kind::draft, Kind::job}) spool_.remove(entry->label, kind);
                               result.state = State::failed;
                               result.failure = failure;
                               host_.journal.add(entry->row);
                             }
                             reply.send(to_json(result));
                             if (failure) return;
                             ++unfinished_;
                             enqueue(entries_[entry->label.id] = std::move(*entry));
                           });
}

void Detached::enqueue(Entry& entry) {
  queues_[entry.label.uid].waiting.emplace(-entry.priority, entry.label.id);
  advance(entry.label.uid);
}

void Detached::advance(std::uint32_t uid) {
  for (Queue& queue = queues_[uid]; is_open_ && queue.active < kMostActive && !queue.waiting.empty();) {
    ++queue.active;
    Entry& entry = entries_.at(queue.waiting.extract(queue.waiting.begin()).value().second);
    entry.needs_verifying ? verify_and_run(entry) : run(entry);
  }
}

void Detached::verify(const Spool::Label& label, Kind kind, std::function<void(const Verified&)> then) {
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

void Detached::verify_and_run(Entry& entry) {
  verify(entry.label, Kind::job, [this, &entry](const Verified& job) {
    if (!job.failure) {
      run(entry);
    } else if (job.is_damaged) {
      fail_as_damaged(entry, *job.failure);
    } else {
      retry_later(entry, *job.failure, [this, &entry] { verify_and_run(entry); });
    }
  });
}

/// Every user sees the report, so it quotes nothing from the file.
void Detached::report_damage(const Entry& entry, Kind kind, std::string_view loss) {
  const std::filesystem::path path = spool_.path(entry.label, kind);
  std::string report;
  try {
    report = move_aside(path, Damage("it does not match its checksum"));
  } catch (const std::filesystem::filesystem_error&) {
    report = path.string() + " is damaged or gone.";
  }
  host_.state.damage().add(fmt::format("{} Detached job {} {}.", report, entry.label.id, loss));
}

void Detached::fail_as_damaged(Entry& entry, const Failure& failure) {
  entry.row.result.state = State::failed;
  entry.row.result.failure = failure;
  report_damage(entry, Kind::job, "has failed");
  settle(entry, {});
}

void Detached::verify_result(const Spool::Label& label, std::function<void(const Verified&)> then) {
  verify(label, Kind::result, [this, id = label.id, then = std::move(then)](const Verified& result) {
    // It may have been discarded meanwhile.
    const auto found = entries_.find(id);
    if (result.is_damaged && found != entries_.end()) replace_damaged_result(found->second, result.failure);
    then(result);
  });
}

/// With a failure that says so. The history keeps the row of the job as it ran.
void Detached::replace_damaged_result(Entry& entry, const std::optional<Failure>& failure) try {
  if (std::exchange(entry.has_lost_result, true)) return;
  report_damage(entry, Kind::result, "has lost its result");
  spool_.remove(entry.label, Kind::job);
  json::object description;
  describe_row({{.id = entry.label.id, .state = State::failed, .failure = failure}}, description);
  spool_.publish(entry.label, Kind::result, spool_.draft(entry.label), 0, description);
} catch (const Error& error) {
  spdlog::error("detached job {}: {}", entry.label.id, error.what());
}

void Detached::check_results() {
  if (!std::exchange(is_checking_, true)) check_results_after(0);
}

/// One at a time, so that neither their users' requests nor a stop wait long.
void Detached::check_results_after(std::int64_t id) {
  const auto next = std::find_if(entries_.upper_bound(id), entries_.end(),
                                 [](const auto& entry) { return entry.second.finished_at.has_value(); });
  is_checking_ = next != entries_.end();
  if (!is_checking_) return;
  verify_result(next->second.label,
                [this, checked = next->first](const Verified& /*result*/) { check_results_after(checked); });
}

void Detached::run(Entry& entry) {
  try {
    const auto [file, description] = spool_.open(entry.label, Kind::job);
    if (entry.needs_verifying && description.contains("gpus") && string_at(description, "gpus") != gpu_grant())
      return leave_for_other_gpus(entry, string_at(description, "gpus"));
    const auto ticket = make_local<DetachedTicket>();
    ticket->recipe = jobs_.compile(description.at("job"), {}).recipe;
    ticket->id = entry.label.id;
    ticket->uid = entry.label.uid;
    ticket->priority = entry.priority;
    ticket->submitted_at = entry.row.submitted_at;
    ticket->is_detached = true;
    ticket->files = {file, spool_.draft(entry.label)};
    const Outcome outcome{ticket->files[1],
                          description.at("output_bytes").as_int64(),
                          {{"outputs", description.at("outputs")}, {"note", description.at("note")}}};

    ticket->on_finished = [this, &entry, outcome](const DetachedTicket& ended) {
      entry.row = ended.row();
      on_ran(entry, outcome);
    };
    jobs_.start(ticket, host_.pool.place(ticket->recipe->device));
  } catch (const Damage& damage) {
    fail_as_damaged(entry, Failure::of(damage));
  } catch (const std::exception& error) {
    entry.row.result.state = State::failed;
    entry.row.result.failure = Failure::of(error);
    on_ran(entry, {});
  }
}

/// The job stays in the spool, for a daemon that has its caller's GPUs.
void Detached::leave_for_other_gpus(Entry& entry, const std::string& gpus) {
  const Failure why{Code::denied, fmt::format("job {} waits for a private daemon that has {}", entry.label.id, gpus)};
  spdlog::warn("{}", why.message);
  left_.emplace(entry.label.id, why);
  --unfinished_;
  for (const Reply& waiter : std::exchange(entry.waiters, {})) waiter.fail(why);
  --queues_[entry.label.uid].active;
  advance(entry.label.uid);
}

void Detached::on_ran(Entry& entry, const Outcome& outcome) {
  const Result& result = entry.row.result;
  const Code code = result.failure ? result.failure->code : Code::internal;
  if (result.state == State::cancelled && code == Code::no_daemon) return;
  // Both files are ours, so the disk is at fault and not the job.
  if (code == Code::bad_file || code == Code::store_fault) {
    retry_later(entry, *result.failure, [this, &entry] { run(entry); });
  } else {
    settle(entry, result.state == State::done ? outcome : Outcome{});
  }
}

void Detached::settle(Entry& entry, Outcome outcome) {
  describe_row(entry.row, outcome.description);
  const auto write = [spool = spool_, &history = host_.state.history(), label = entry.label, row = entry.row, outcome] {
    if (!std::filesystem::exists(spool.path(label, Kind::result))) {
      // The inputs may have been damaged while the job waited.
      if (outcome.draft) Spool::verify(spool.open(label, Kind::job));
      spool.publish(label, Kind::result, outcome.draft ? outcome.draft : spool.draft(label), outcome.bytes,
                    outcome.description);
    }
    history.add(row_in(spool.open(label, Kind::result).description, label.uid));
    history.commit_waiting();
    spool.remove(label, Kind::job);
  };
  host_.thread_of(entry.label.uid).add(write, [this, &entry](const std::optional<Failure>& failure) {
    std::error_code missing;
    const auto bytes =
        static_cast<std::int64_t>(std::filesystem::file_size(spool_.path(entry.label, Kind::result), missing));
    if (failure && missing) {
      // After a failed flush, what the draft holds is unknown.
      retry_later(entry, *failure, [this, &entry] {
        entry.row.result.state == State::done ? verify_and_run(entry) : settle(entry, {});
      });
      return;
    }
    host_.journal.count(std::exchange(entry.row, {}));
    entry.finished_at = host_.state.clock().now();
    entry.space = quota_.charge(entry.label.uid, bytes + kFileBytes);
    entry.retry.reset();
    --unfinished_;
    for (const Reply& waiter : std::exchange(entry.waiters, {})) deliver(entry, waiter);
    --queues_[entry.label.uid].active;
    advance(entry.label.uid);
  });
}

void Detached::retry_later(Entry& entry, const Failure& failure, Callback action) {
  spool_.remove(entry.label, Kind::draft);
  if (!entry.retry) {
    spdlog::error("detached job {} waits until the spool can be used: {}", entry.label.id, failure.message);
    entry.retry = std::make_unique<Timer>(host_.loop);
  }
  stuck_.insert(entry.label.id);
  trouble_ = "detached jobs wait for the spool: " + failure.message;
  entry.retry->set(kRetryAfter * (1 << std::min(entry.retries++, kMostDoublings)),
                   [this, id = entry.label.id, action = std::move(action)] {
                     stuck_.erase(id);
                     action();
                   });
}

Detached::Entry& Detached::own_entry(std::uint32_t uid, std::int64_t id) {
  const auto found = entries_.find(id);
  if (found == entries_.end() || found->second.label.uid != uid) {
    fail(Code::not_found, "you have no detached job {}; a result expires after {} s", id,
         host_.config.keep_detached.count());
  }
  return found->second;
}

void Detached::deliver(const Entry& entry, const Reply& reply) {
  verify_result(entry.label, [reply](const Verified& result) {
    if (result.failure) return reply.fail(*result.failure);
    json::object description = result.opened.description;
    json::object answer = description["result"].is_object() ? description["result"].get_object() : json::object();
    if (answer["state"] == "done")
      answer.insert({{"outputs", description["outputs"]}, {"note", description["note"]}, {"fd", 0}});
    reply.send(answer, answer.contains("fd") ? result.opened.file : File());
  });
}

void Detached::wait(std::uint32_t uid, std::int64_t id, const Reply& reply) {
  Entry& entry = own_entry(uid, id);
  if (entry.finished_at) {
    // Each answer holds a descriptor.
    reply.weigh(1.0 / kMostActive);
    deliver(entry, reply);
    return;
  }
  if (const auto left = left_.find(id); left != left_.end()) return reply.fail(left->second);
  std::erase_if(entry.waiters, [](const Reply& waiter) { return waiter.is_unwanted(); });
  entry.waiters.push_back(reply);
}

void Detached::discard(std::uint32_t uid, std::int64_t id) {
  const Entry& entry = own_entry(uid, id);
  if (!entry.finished_at) refuse("job {} has no result yet", id);
  for (const Kind kind : {Kind::job, Kind::result}) spool_.remove(entry.label, kind);
  entries_.erase(id);
}

bool Detached::cancel(std::uint32_t uid, std::int64_t id) {
  const auto found = entries_.find(id);
  Queue& queue = queues_[uid];
  if (found == entries_.end() || found->second.label.uid != uid) return false;
  if (stuck_.erase(id) > 0) {
    found->second.retry->cancel();
  } else if (queue.waiting.erase({-found->second.priority, id}) > 0) {
    ++queue.active;
  } else if (left_.erase(id) > 0) {
    ++queue.active;
    ++unfinished_;
  } else {
    return false;
  }
  found->second.row.result.state = State::cancelled;
  found->second.row.result.failure.reset();
  settle(found->second, {});
  return true;
}

void Detached::list_waiting(const std::function<void(const HistoryRow&, std::string_view)>& visit) const {
  for (const std::int64_t id : stuck_) {
    HistoryRow row = entries_.at(id).row;
    row.result.state = State::queued;
    visit(row, "the disk");
  }
  for (const auto& [id, why] : left_) visit(entries_.at(id).row, "its GPUs");
  for (const auto& [uid, queue] : queues_) {
    for (const auto& [priority, id] : queue.waiting) visit(entries_.at(id).row, "its turn");
  }
}

std::vector<Spool::Label> Detached::kept_results(std::uint32_t uid, std::int64_t after_id, std::size_t most) const {
  std::vector<Spool::Label> labels;
  for (auto next = entries_.upper_bound(after_id); next != entries_.end() && labels.size() < most; ++next) {
    const Entry& entry = next->second;
    if (entry.label.uid == uid && entry.finished_at) labels.push_back(entry.label);
  }
  return labels;
}

void Detached::remove_expired() {
  const std::int64_t oldest = host_.state.clock().cutoff(host_.config.keep_detached);
  for (auto entry = entries_.begin(); entry != entries_.end();) {
    const Entry& one = entry++->second;
    if (one.finished_at.value_or(oldest) < oldest) discard(one.label.uid, one.label.id);
  }
}

bool Detached::is_busy() const {
  return std::ranges::any_of(queues_, [](const auto& entry) { return entry.second.active > 0; });
}

}  // namespace fkq
