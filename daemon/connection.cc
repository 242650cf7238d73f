#include "daemon/connection.h"

#include <sys/socket.h>

#include <algorithm>
#include <utility>

#include "daemon/protocol/socket.h"

namespace fkq {
namespace {

constexpr std::size_t kMostOpenRequests = 256;
constexpr std::size_t kMostHeldFiles = 512;
constexpr std::size_t kMostUnsentBytes = std::size_t{1} << 20;

std::uint32_t peer_uid(const File& socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  if (getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0)
    fail_with_errno(Code::denied, "cannot identify a client");
  return peer.uid;
}

}  // namespace

Connection::Connection(EventLoop& loop, const File& socket, Events events)
    : events_(std::move(events)), link_(loop, socket, [this] { advance(); }), resume_(loop), uid_(peer_uid(socket)) {
  link_.want_input();
}

bool Connection::has_room() const {
  return replies_.size() < kMostOpenRequests && held_files_ < kMostHeldFiles && link_.unsent_bytes() < kMostUnsentBytes;
}

void Connection::advance() {
  const auto keep_alive = shared_from_this();
  std::string ready;
  for (; !replies_.empty() && replies_.front().line; replies_.pop_front(), ++first_reply_)
    ready += *replies_.front().line;
  if (!ready.empty()) link_.send(std::move(ready));

  const bool is_gone = link_.is_gone();
  while (!is_gone && has_room() && take_line()) {
  }
  if (is_gone || (link_.input_ended() && link_.received.empty() && is_settled())) {
    events_.on_closed(this);
  } else if (has_room()) {
    link_.want_input();
  }
}

bool Connection::take_line() {
  std::string& input = link_.received;
  std::size_t end = input.find('\n', scanned_);
  if (end == std::string::npos && link_.input_ended() && !input.empty()) end = input.size();
  // Descriptors belong to the line that holds the last byte read.
  if (end == std::string::npos || end + 1 >= input.size()) {
    std::ranges::move(std::exchange(link_.files, {}), std::back_inserter(line_files_));
    line_files_.resize(std::min(line_files_.size(), kMostFilesPerMessage));
  }
  if (end == std::string::npos) {
    if (input.size() > kLongestLine && !std::exchange(is_skipping_line_, true)) submit({}, {}, true);
    if (is_skipping_line_) input.clear();
    scanned_ = input.size();
    return false;
  }
  std::string line = input.substr(0, end);
  input.erase(0, end + 1);
  scanned_ = 0;
  Files files = std::exchange(line_files_, {});
  if (!std::exchange(is_skipping_line_, false) && line.find_first_not_of(" \t\r") != std::string::npos) {
    submit(std::move(line), std::move(files), false);
  }
  ++lines_;
  return true;
}

void Connection::submit(std::string line, Files files, bool is_too_long) {
  const std::uint64_t number = first_reply_ + replies_.size();
  replies_.push_back({.files = files.size()});
  held_files_ += files.size();
  events_.on_request({std::move(line), lines_ + 1, is_too_long, std::move(files), uid_,
                      [weak = weak_from_this(), number](const json::object& reply) {
                        if (const auto connection = weak.lock()) connection->complete(number, reply);
                      },
                      [weak = weak_from_this()] {
                        const auto connection = weak.lock();
                        return !connection || connection->link_.is_gone();
                      }});
}

void Connection::complete(std::uint64_t number, const json::object& reply) {
  Reply& slot = replies_[number - first_reply_];
  slot.line = to_text(reply) + '\n';
  held_files_ -= slot.files;
  if (!resume_.is_set()) resume_.set({}, [this] { advance(); });
}

}  // namespace fkq
