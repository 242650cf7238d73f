// One client: lines and records in, and one answer out for each, in the same order.
#pragma once

#include <optional>

#include "daemon/io/link.h"
#include "daemon/protocol/records.h"
#include "daemon/service/session.h"
#include "store/durable/timestamp.h"

namespace fkq {

class Connection;

/// It outlives its connection, and is null from then on.
struct ConnectionHandle : LocallyShared<ConnectionHandle> {
  Connection* connection = nullptr;
};

/// The way back for one request. Use it once, at any time: it outlives the connection harmlessly.
class Reply {
 public:
  Reply() = default;
  Reply(LocalPtr<ConnectionHandle> handle, std::uint64_t number) : handle_(std::move(handle)), number_(number) {}

  void send(const json::object& answer, File with = {}) const;
  void send(const ResultRecord& record) const;
  void fail(const Failure& failure) const;
  void send_unless(const std::optional<Failure>& failure, const json::object& answer) const;
  /// Until it is sent, the request weighs this much. The connection is not read from while its requests weigh 1 or
  /// more.
  void weigh(double weight) const;
  /// Answers with the memory of `Frames`, which carry the connection from then on. Fails unless nothing else is open.
  void send_shortcut() const;
  [[nodiscard]] bool is_to(const Connection* other) const { return connection() == other; }
  [[nodiscard]] bool is_unwanted() const { return connection() == nullptr; }

 private:
  [[nodiscard]] Connection* connection() const { return handle_ ? handle_->connection : nullptr; }

  LocalPtr<ConnectionHandle> handle_;
  std::uint64_t number_ = 0;
};

struct Request {
  Session& session;
  Reply reply;
  Timestamp arrived_at;
  /// For a record, in place of all that follows.
  std::optional<std::uint32_t> prepared;
  std::string line;
  /// Counted from 1, for messages.
  int line_number = 0;
  /// The line was longer than the limit, and is left out.
  bool is_too_long = false;
  Files files;
};

/// A client that sends faster than it is served, or does not read its results, is no longer read from. So it holds
/// a bounded amount of memory and descriptors, and holds up nobody else.
class Connection : public LocallyShared<Connection> {
 public:
  struct Events {
    std::function<void(Request&)> on_request;
    /// Whether the daemon is behind, so that clients should wait a moment.
    std::function<bool()> is_congested;
    /// There is nothing more to do here. The owner should drop the connection.
    std::function<void(const Connection*)> on_closed;
    /// Counts descriptors that have come, and whose line has not been taken yet.
    std::function<Claim(std::size_t)> borrow_descriptors = [](std::size_t /*count*/) { return Claim(); };
    /// Whether the client may send more descriptors now, or has to wait.
    std::function<bool()> may_receive_files = [] { return true; };
  };

  /// Must be owned by a `LocalPtr`.
  Connection(EventLoop& loop, const File& socket, Peer peer, Claim claim, Events events);
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection();

  /// Whether every request so far has had its reply sent.
  [[nodiscard]] bool is_settled() const { return slots_.empty() && link_.unsent_bytes() == 0; }

 private:
  friend Reply;

  struct Slot {
    /// Of the request.
    std::size_t files = 0;
    std::size_t bytes = 0;
    std::int64_t millionths = 0;
    std::optional<ResultRecord> record;
    std::string line;
    File file;
  };

  void advance();
  void send_replies();
  [[nodiscard]] bool has_room() const;
  void count_loose_files();
  bool take_record(const Timestamp& now);
  bool take_line(const Timestamp& now);
  Reply open_slot(std::size_t files, std::size_t bytes);
  Slot& fill_slot(std::uint64_t number);

  LocalPtr<ConnectionHandle> handle_ = make_local<ConnectionHandle>();
  Events events_;
  Session session_;
  Link link_;
  Timer resume_;
  Timer congestion_;
  std::deque<Slot> slots_;
  /// The number of the first of `slots_`.
  std::uint64_t first_slot_ = 0;
  std::size_t held_files_ = 0;
  std::size_t held_bytes_ = 0;
  std::int64_t held_millionths_ = 0;
  Claim loose_files_;
  int lines_ = 0;
  /// How much of the input has been taken, and how much more of it holds no line end.
  std::size_t taken_ = 0;
  std::size_t scanned_ = 0;
  /// Those that came with earlier pieces of the line that is arriving.
  Files line_files_;
  bool is_skipping_line_ = false;
  bool has_shortcut_ = false;
};

}  // namespace fkq
