// A socket to a client or a worker, on which the daemon never blocks.
#pragma once

#include <deque>

#include "daemon/io/event_loop.h"
#include "daemon/protocol/frames.h"

namespace fkq {

class Link {
 public:
  /// `on_progress` is called after bytes arrived or left, or the peer went. It may destroy the link.
  Link(EventLoop& loop, File socket, Callback on_progress);

  /// Asks for one more read. Not asking is what slows a peer down.
  void want_input();
  void send(std::string bytes, Files with = {});
  /// From now on the bytes travel as `Frames`, each message led by the number of its descriptors. A peer that breaks
  /// their rules counts as gone.
  void take_shortcut(const File& memory);

  /// What has arrived; the owner takes from these.
  std::string received;
  Files files;
  /// While this says no, a message that brings descriptors stays in the socket, and so do those behind it.
  std::function<bool()> may_receive_files = [] { return true; };

  /// The peer has no more to send. It may still be reading.
  [[nodiscard]] bool input_ended() const { return input_ended_; }
  /// The peer neither sends nor reads any more.
  [[nodiscard]] bool is_gone() const { return is_gone_; }
  [[nodiscard]] std::size_t held_files() const { return files.size() + (shortcut_ ? shortcut_->files.size() : 0); }
  [[nodiscard]] std::size_t unsent_bytes() const { return unsent_bytes_; }
  [[nodiscard]] std::size_t unsent_pieces() const { return unsent_.size(); }

 private:
  struct Piece {
    std::string bytes;
    Files files;
    std::size_t sent = 0;
  };

  /// False once the peer has no more to send.
  bool receive(std::string& bytes, Files& arrived);
  void flush();
  bool take_frame();

  EventLoop& loop_;
  File socket_;
  Watch watch_{loop_, socket_};
  Timer retry_{loop_};
  Callback on_progress_;
  std::deque<Piece> unsent_;
  std::size_t unsent_bytes_ = 0;
  struct Shortcut {
    Frames frames;
    std::optional<Poll> poll;
    /// What the socket has brought.
    std::string bytes;
    Files files;
  };
  std::optional<Shortcut> shortcut_;
  bool wants_input_ = false;
  bool is_reading_ = false;
  bool input_ended_ = false;
  bool is_gone_ = false;
};

}  // namespace fkq
