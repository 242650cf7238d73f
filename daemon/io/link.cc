#include "daemon/io/link.h"

#include <fcntl.h>


#include <utility>

#include "daemon/protocol/socket.h"

namespace fkq {

Link::Link(EventLoop& loop, File socket, Callback on_progress)
    : socket_(std::move(socket)), watch_(loop, socket_), on_progress_(std::move(on_progress)) {
  fcntl(socket_.get(), F_SETFL, O_NONBLOCK);
  watch_.when_hung_up([this] {
    is_gone_ = true;
    Callback{on_progress_}();
  });
}

void Link::want_input() {
  if (input_ended_ || std::exchange(is_reading_, true)) return;
  watch_.when_readable([this] {
    is_reading_ = false;
    input_ended_ = !receive_some(socket_, received, files);
    Callback{on_progress_}();
  });
}

void Link::send(std::string bytes, Files with) {
  if (is_gone_) return;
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
