#include "daemon/service/connection.h"

#include <unistd.h>

#include <algorithm>
#include <utility>

#include "daemon/system/socket.h"

namespace fkq {
namespace {

/// A connection may always have the first number of requests open, and more while all together have fewer than the
/// second. That keeps a device busy. Reading further ahead would only push those jobs out of the CPU's cache.
constexpr std::size_t kAssuredRequests = 256;
constexpr std::size_t kMostOpenRequests = 1024;
std::size_t open_requests = 0;
constexpr std::size_t kMostHeldBytes = std::size_t{32} << 20;
constexpr std::size_t kMostUnsentBytes = std::size_t{1} << 20;
constexpr std::size_t kMostUnsentPieces = 64;
/// A line costs far more than a record, and other clients wait meanwhile.
constexpr int kMostLinesAtATime = 64;

/// At most half of its user's share, so that the user's other connections get their turn.
std::size_t most_held_files() {
  static const std::size_t kMost = std::min<std::size_t>(512, sysconf(_SC_OPEN_MAX) / 8);
  return kMost;
}

}  // namespace

void Reply::send(const json::object& answer, File with) const {
  if (is_unwanted()) return;
  Connection::Slot& slot = connection()->fill_slot(number_);
  slot.line = to_text(answer) + '\n';
  slot.file = std::move(with);
  connection()->held_bytes_ += slot.bytes = slot.line.size();
  connection()->held_files_ += slot.files = slot.file ? 1 : 0;
}

void Reply::send(const ResultRecord& record) const {
  if (!is_unwanted()) connection()->fill_slot(number_).record = record;
}

void Reply::weigh(double weight) const {
  connection()->held_millionths_ += connection()->slots_[number_ - connection()->first_slot_].millionths =
      static_cast<std::int64_t>(1e6 * std::min(weight, 1.0));
}

void Reply::send_shortcut() const {
  if (connection()->slots_.size() > 1 || connection()->has_shortcut_)
    fkq::fail(Code::invalid_job, "a shortcut is taken once, while no other request is open");
  const File memory = Frames::make_memory();
  send({{"fd", 0}, {"layout", Frames::kLayout}}, memory);
  connection()->send_replies();
  connection()->link_.take_shortcut(memory);
  connection()->has_shortcut_ = true;
}

void Reply::fail(const Failure& failure) const {
  send({{"state", name_of(State::failed)}, {"error", to_json(failure)}});
}

void Reply::send_unless(const std::optional<Failure>& failure, const json::object& answer) const {
  if (failure) return fail(*failure);
  send(answer);
}

Connection::Connection(EventLoop& loop, const File& socket, Peer peer, Claim claim, Events events)
    : events_(std::move(events)),
      session_{std::move(peer), std::move(claim)},
      link_(loop, socket, [this] { advance(); }),
      resume_(loop),
      congestion_(loop) {
  handle_->connection = this;
  link_.may_receive_files = events_.may_receive_files;
  link_.want_input();
}

Connection::~Connection() {
  handle_->connection = nullptr;
  open_requests -= slots_.size();
}

bool Connection::has_room() const {
  return (slots_.size() < kAssuredRequests || open_requests < kMostOpenRequests) && held_millionths_ < 1'000'000 &&
         held_files_ < most_held_files() && held_bytes_ < kMostHeldBytes && link_.unsent_bytes() < kMostUnsentBytes &&
         link_.unsent_pieces() < kMostUnsentPieces;
}

void Connection::send_replies() {
  std::string ready;
  for (; !slots_.empty() && (slots_.front().record || !slots_.front().line.empty());
       slots_.pop_front(), ++first_slot_) {
    Slot& slot = slots_.front();
    --open_requests;
    held_files_ -= slot.files;
    held_bytes_ -= slot.bytes;
    if (slot.file) {
      if (!ready.empty()) link_.send(std::exchange(ready, {}));
      link_.send(std::move(slot.line), {slot.file});
    } else {
      ready += slot.record ? std::string_view(reinterpret_cast<const char*>(&*slot.record), sizeof(ResultRecord))
                           : slot.line;
    }
  }
  if (!ready.empty()) link_.send(std::move(ready));
}

void Connection::advance() {
  const LocalPtr<Connection> keep_alive(this);
  send_replies();
  if (link_.is_gone() || (link_.input_ended() && link_.received.empty() && is_settled())) {
    events_.on_closed(this);
    return;
  }
  if (events_.is_congested()) {
    count_loose_files();
    if (!congestion_.is_set()) congestion_.set(std::chrono::milliseconds(5), [this] { advance(); });
    return;
  }
  const Timestamp now = Timestamp::now();
  int lines = 0;
  while (has_room() && (take_record(now) || (take_line(now) && ++lines < kMostLinesAtATime))) {
  }
  const bool has_taken = taken_ > 0;
  link_.received.erase(0, std::exchange(taken_, 0));
  count_loose_files();
  if (lines == kMostLinesAtATime || (has_taken && link_.input_ended())) {
    if (!resume_.is_set()) resume_.set({}, [this] { advance(); });
  } else if (has_room()) {
    link_.want_input();
  }
}

void Connection::count_loose_files() {
  const std::size_t count = line_files_.size() + link_.held_files();
  loose_files_ = count > 0 ? events_.borrow_descriptors(count) : Claim();
}

bool Connection::take_record(const Timestamp& now) {
  const std::string_view input = std::string_view(link_.received).substr(taken_);
  if (session_.last_prepared == 0 || is_skipping_line_ || input.size() < sizeof(JobRecord) || input[0] != kRecordMark)
    return false;
  constexpr std::size_t kPrefetchedBytes = 32 * sizeof(JobRecord);
  if (taken_ % kPrefetchedBytes == 0 && input.size() > sizeof(JobRecord))
    session_.prefetch(input.substr(0, kPrefetchedBytes));
  JobRecord record;
  input.copy(reinterpret_cast<char*>(&record), sizeof record);
  taken_ += sizeof record;
  scanned_ = 0;
  if (input.size() == sizeof record) link_.files.clear();
  Request request{session_, open_slot(0, 0), now, record.prepared};
  events_.on_request(request);
  return true;
}

bool Connection::take_line(const Timestamp& now) {
  const std::string_view input = std::string_view(link_.received).substr(taken_);
  const bool is_half_a_record = session_.last_prepared != 0 && !is_skipping_line_ && input.starts_with(kRecordMark);
  std::size_t end = is_half_a_record ? std::string::npos : input.find('\n', scanned_);
  if (end == std::string::npos && link_.input_ended() && !input.empty()) end = input.size();
  // Descriptors belong to the line that holds the last byte read.
  if (end == std::string::npos || end + 1 >= input.size()) {
    std::ranges::move(std::exchange(link_.files, {}), std::back_inserter(line_files_));
    line_files_.resize(std::min(line_files_.size(), kMostFilesPerMessage));
  }
  if (end == std::string::npos) {
    if (input.size() > kLongestLine && !std::exchange(is_skipping_line_, true)) {
      Request request{session_, open_slot(0, 0), now, {}, {}, lines_ + 1, true};
      events_.on_request(request);
    }
    if (is_skipping_line_) taken_ += input.size();
    scanned_ = is_skipping_line_ ? 0 : input.size();
    return false;
  }
  const std::string_view line = input.substr(0, end);
  taken_ += std::min(end + 1, input.size());
  scanned_ = 0;
  ++lines_;
  Files files = std::exchange(line_files_, {});
  if (!std::exchange(is_skipping_line_, false) && line.find_first_not_of(" \t\r") != std::string::npos) {
    Request request{session_,
                    open_slot(files.size(), line.size()),
                    now,
                    {},
                    std::string(line),
                    lines_,
                    line.size() > kLongestLine,
                    std::move(files)};
    events_.on_request(request);
  }
  return true;
}

Reply Connection::open_slot(std::size_t files, std::size_t bytes) {
  slots_.push_back({files, bytes});
  ++open_requests;
  held_files_ += files;
  held_bytes_ += bytes;
  return {handle_, first_slot_ + slots_.size() - 1};
}

Connection::Slot& Connection::fill_slot(std::uint64_t number) {
  Slot& slot = slots_[number - first_slot_];
  held_files_ -= std::exchange(slot.files, 0);
  held_bytes_ -= std::exchange(slot.bytes, 0);
  held_millionths_ -= slot.millionths;
  if (!resume_.is_set()) resume_.set({}, [this] { advance(); });
  return slot;
}

}  // namespace fkq
