#include "daemon/io/link.h"

#include <fcntl.h>

#include <utility>

#include "daemon/system/socket.h"

namespace fkq {
namespace {

/// Far above what the client library sends ahead.
constexpr std::size_t kMostFramedBytes = std::size_t{40} << 20;
constexpr std::size_t kMostFramedFiles = 2 * kMostFilesPerMessage;
constexpr std::chrono::milliseconds kRetryFilesAfter{5};

}  // namespace

Link::Link(EventLoop& loop, File socket, Callback on_progress)
    : loop_(loop), socket_(std::move(socket)), on_progress_(std::move(on_progress)) {
  fcntl(socket_.get(), F_SETFL, O_NONBLOCK);
  watch_.when_hung_up([this] {
    is_gone_ = true;
    Callback{on_progress_}();
  });
}

void Link::want_input() {
  wants_input_ = true;
  if (retry_.is_set()) return;
  if (input_ended_ || std::exchange(is_reading_, true)) return;
  watch_.when_readable([this] {
    is_reading_ = false;
    if (!shortcut_) {
      input_ended_ = !receive(received, files);
    } else if (!take_frame() && wants_input_) {
      // The socket is read only once no whole message waits, so a full one still slows the peer down.
      const bool is_open = receive(shortcut_->bytes, shortcut_->files);
      is_gone_ = is_gone_ || !is_open || shortcut_->bytes.size() > kMostFramedBytes ||
                 shortcut_->files.size() > kMostFramedFiles;
      take_frame();
    }
    Callback{on_progress_}();
  });
}

bool Link::receive(std::string& bytes, Files& arrived) {
  if (may_receive_files()) return receive_some(socket_, bytes, arrived);
  if (!files_come_next(socket_)) return receive_without_files(socket_, bytes);
  retry_.set(kRetryFilesAfter, [this] { Callback{on_progress_}(); });
  return true;
}

void Link::take_shortcut(const File& memory) {
  shortcut_.emplace(Shortcut{Frames(memory, Frames::End::daemon)});
  const auto check = [this] {
    if (!wants_input_ || !shortcut_->frames.expects_more() || !take_frame()) return false;
    Callback{on_progress_}();
    return true;
  };
  shortcut_->poll.emplace(loop_, Poll::Hooks{check, [this] { return !wants_input_ || shortcut_->frames.fall_asleep(); },
                                             [this] { shortcut_->frames.wake_up(); }});
}

/// Returns whether anything happened.
bool Link::take_frame() try {
  const auto message = wants_input_ ? shortcut_->frames.take(shortcut_->bytes) : std::nullopt;
  if (!message) return false;
  Files& arrived = shortcut_->files;
  const auto count = std::min<std::ptrdiff_t>(static_cast<unsigned char>(message->at(0)), std::ssize(arrived));
  files.insert(files.end(), arrived.begin(), arrived.begin() + count);
  arrived.erase(arrived.begin(), arrived.begin() + count);
  received.append(*message, 1);
  wants_input_ = false;
  return true;
} catch (const std::exception&) {
  return is_gone_ = true;
}

void Link::send(std::string bytes, Files with) {
  if (shortcut_) bytes = shortcut_->frames.send(static_cast<char>(with.size()) + bytes, !with.empty());
  if (is_gone_ || bytes.empty()) return;
  unsent_bytes_ += bytes.size();
  unsent_.push_back({std::move(bytes), std::move(with)});
  if (unsent_.size() == 1) flush();
}

void Link::flush() {
  while (!unsent_.empty()) {
    Piece& piece = unsent_.front();
    const auto sent = send_some(socket_, std::string_view(piece.bytes).substr(piece.sent), piece.files);
    if (!sent) {
      is_gone_ = true;
      unsent_.clear();
      unsent_bytes_ = 0;
      return;
    }
    if (*sent == 0) {
      watch_.when_writable([this] {
        flush();
        Callback{on_progress_}();
      });
      return;
    }
    piece.files.clear();
    unsent_bytes_ -= *sent;
    piece.sent += *sent;
    if (piece.sent == piece.bytes.size()) unsent_.pop_front();
  }
}

}  // namespace fkq
