#include "daemon/service/detached.h"

#include <spdlog/spdlog.h>

#include "daemon/protocol/tensor_source.h"
#include "daemon/service/spooled_job.h"
#include "kernels/base/fields.h"

namespace fkq {
namespace {

/// For each user. A job holds descriptors only while it has a ticket.
constexpr int kMostActive = 32;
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

}  // namespace

Detached::Detached(Host& host, Jobs& jobs) : host_(host), jobs_(jobs), store_(host), spool_(store_.spool()) {
  for (const Spool::Found& found : store_.recover()) take_up(found);
  if (!entries_.empty()) spdlog::info("{} detached job(s) are waiting in the spool", entries_.size());
}

void Detached::take_up(const Spool::Found& found) {
  const auto [id, uid] = found.label;
  const auto [place, is_new] = entries_.try_emplace(id, found.label);
  if (!is_new) return;
  Entry& entry = place->second;
  entry.row = {{.id = id, .state = State::queued}, "", uid, Timestamp::stored(found.written_at * 1'000'000)};
  std::int64_t bytes = found.bytes;
  try {
    const json::value description = spool_.open(found.label, Spool::Kind::job).description;
    entry.row = row_in(description, uid);
    entry.priority = number_at<std::int64_t>(description, "priority");
    bytes += number_at<std::int64_t>(description, "output_bytes");
  } catch (const std::exception& error) {
    spdlog::error("detached job {}: {}", id, error.what());
  }
  entry.space = store_.charge(uid, bytes);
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
  host_.pool.place(recipe->device, request.session.barred_devices);
  const SpooledJob spooled(job, *recipe);
  const auto entry = std::make_shared<Entry>();
  const auto descriptors = std::make_shared<Claim>(host_.borrow_descriptors(uid, request.files.size()));
  entry->space = store_.claim(uid, spooled.input_bytes + spooled.output_bytes + std::ssize(request.line));
  entry->label = {jobs_.next_id(), uid};
  entry->priority = recipe->job.priority;
  entry->barred_devices = request.session.barred_devices;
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
    spool.publish(label, Spool::Kind::job, draft, spooled.input_bytes, description);
  };
  host_.thread_of(uid).add(write, [this, entry, descriptors, reply = request.reply](const auto& failure) {
    Result& result = entry->row.result;
    if (failure) {
      for (const auto kind : {Spool::Kind::draft, Spool::Kind::job}) spool_.remove(entry->label, kind);
      result.state = State::failed;
      result.failure = failure;
      host_.journal.add(entry->row);
    }
    reply.send(to_json(result));
    if (!failure) enqueue(entries_[entry->label.id] = std::move(*entry));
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
    if (entry.needs_verifying) {
      verify_and_run(entry);
    } else {
      run(entry);
    }
  }
}

void Detached::verify_and_run(Entry& entry) {
  store_.verify(entry.label, Spool::Kind::job, [this, &entry](const DetachedStore::Verified& job) {
    if (!job.failure) {
      run(entry);
    } else if (job.is_damaged) {
      fail_as_damaged(entry, *job.failure);
    } else {
      retry_later(entry, *job.failure, [this, &entry] { verify_and_run(entry); });
    }
  });
}

void Detached::fail_as_damaged(Entry& entry, const Failure& failure) {
  entry.row.result.state = State::failed;
  entry.row.result.failure = failure;
  store_.report_damage(entry.label, Spool::Kind::job, "has failed");
  settle(entry, {});
}

void Detached::run(Entry& entry) {
  try {
    const auto [file, description] = spool_.open(entry.label, Spool::Kind::job);
    if (entry.needs_verifying && description.contains("gpus"))
      entry.barred_devices = host_.pool.barred_for(string_at(description, "gpus"));
    if (entry.barred_devices.size() == host_.pool.devices().size())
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
    jobs_.start(ticket, host_.pool.place(ticket->recipe->device, entry.barred_devices));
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
  store_.keep_result(entry.label, entry.row, std::move(outcome), [this, &entry](const std::optional<Failure>& failure) {
    if (failure) {
      // After a failed flush, what the draft holds is unknown.
      return retry_later(entry, *failure, [this, &entry] {
        if (entry.row.result.state == State::done) return verify_and_run(entry);
        settle(entry, {});
      });
    }
    const auto [id, uid] = entry.label;
    host_.journal.count(entry.row);
    for (const Reply& waiter : entry.waiters) store_.deliver(uid, id, waiter);
    entries_.erase(id);
    --queues_[uid].active;
    advance(uid);
  });
}

void Detached::retry_later(Entry& entry, const Failure& failure, Callback action) {
  spool_.remove(entry.label, Spool::Kind::draft);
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

Detached::Entry* Detached::find(std::uint32_t uid, std::int64_t id) {
  const auto found = entries_.find(id);
  return found != entries_.end() && found->second.label.uid == uid ? &found->second : nullptr;
}

void Detached::wait(std::uint32_t uid, std::int64_t id, const Reply& reply) {
  Entry* const entry = find(uid, id);
  if (entry == nullptr) {
    // Each answer holds a descriptor.
    reply.weigh(1.0 / kMostActive);
    return store_.deliver(uid, id, reply);
  }
  if (const auto left = left_.find(id); left != left_.end()) return reply.fail(left->second);
  std::erase_if(entry->waiters, [](const Reply& waiter) { return waiter.is_unwanted(); });
  entry->waiters.push_back(reply);
}

void Detached::discard(std::uint32_t uid, std::int64_t id) {
  if (find(uid, id) != nullptr) refuse("job {} has no result yet", id);
  store_.discard(uid, id);
}

bool Detached::cancel(std::uint32_t uid, std::int64_t id) {
  Entry* const entry = find(uid, id);
  if (entry == nullptr) return false;
  Queue& queue = queues_[uid];
  if (stuck_.erase(id) > 0) {
    entry->retry->cancel();
  } else if (queue.waiting.erase({-entry->priority, id}) > 0 || left_.erase(id) > 0) {
    ++queue.active;
  } else {
    return false;
  }
  entry->row.result.state = State::cancelled;
  entry->row.result.failure.reset();
  settle(*entry, {});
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

bool Detached::is_busy() const {
  return std::ranges::any_of(queues_, [](const auto& entry) { return entry.second.active > 0; });
}

}  // namespace fkq
