// One client: lines in, and one line out for each, in the same order.
#pragma once

#include <optional>

#include "daemon/link.h"
#include "kernels/problem/json.h"

namespace fkq {

/// A line from a client, and the way back.
struct Request {
  std::string line;
  /// Counted from 1, for messages.
  int line_number = 0;
  /// The line was longer than the limit, and is cut short.
  bool is_too_long = false;
  Files files;
  std::uint32_t uid = 0;
  /// Call it once, at any time. Both outlive the connection harmlessly.
  std::function<void(const json::object&)> reply;
  std::function<bool()> is_abandoned;
};

inline constexpr std::size_t kLongestLine = std::size_t{16} << 20;

/// A client that sends faster than it is served, or does not read its results, is no longer read from. So it holds
/// a bounded amount of memory and descriptors, and holds up nobody else.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  struct Events {
    std::function<void(Request)> on_request;
    /// There is nothing more to do here. The owner should drop the connection.
    std::function<void(const Connection*)> on_closed;
  };

  /// Must be owned by a `shared_ptr`.
  Connection(EventLoop& loop, const File& socket, Events events);

  /// Whether every request so far has had its reply sent.
  [[nodiscard]] bool is_settled() const { return replies_.empty() && link_.unsent_bytes() == 0; }

 private:
  struct Reply {
    std::optional<std::string> line;
    std::size_t files = 0;
  };

  void advance();
  [[nodiscard]] bool has_room() const;
  bool take_line();
  void submit(std::string line, Files files, bool is_too_long);
  void complete(std::uint64_t number, const json::object& reply);

  Events events_;
  Link link_;
  Timer resume_;
  std::uint32_t uid_ = 0;
  std::deque<Reply> replies_;
  /// The number of the first of `replies_`.
  std::uint64_t first_reply_ = 0;
  std::size_t held_files_ = 0;
  int lines_ = 0;
  /// How much of the input holds no line end.
  std::size_t scanned_ = 0;
  /// Those that came with earlier pieces of the line that is arriving.
  Files line_files_;
  bool is_skipping_line_ = false;
};

}  // namespace fkq
