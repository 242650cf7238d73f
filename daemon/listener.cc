#include "daemon/listener.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <systemd/sd-daemon.h>

#include <spdlog/spdlog.h>

#include "daemon/system/socket.h"

namespace fkq {
namespace {

namespace fs = std::filesystem;

File claim_socket(const fs::path& path) {
  if (fs::exists(fs::symlink_status(path))) {
    if (!fs::is_socket(path))
      fail(Code::no_daemon, "cannot listen on {}: it exists, and is not a socket", path.string());
    if (try_connect(path)) fail(Code::no_daemon, "another fkqd is listening on {}", path.string());
    if (errno == ECONNREFUSED) fs::remove(path);
  }
  fs::create_directories(path.parent_path());
  File socket = listen_at(path);
  fs::permissions(path, fs::perms::owner_read | fs::perms::owner_write);
  return socket;
}

fs::path path_of(const File& socket) {
  sockaddr_un address{};
  socklen_t size = sizeof address - 1;
  getsockname(socket.get(), reinterpret_cast<sockaddr*>(&address), &size);
  return address.sun_path;
}

}  // namespace

Listener::Listener(EventLoop& loop, fs::path path) : path_(std::move(path)), retry_timer_(loop) {
  const int passed = sd_listen_fds(1);
  is_ours_ = passed <= 0;
  if (is_ours_) {
    socket_ = claim_socket(path_);
  } else if (passed == 1 && sd_is_socket_unix(SD_LISTEN_FDS_START, SOCK_STREAM, 1, nullptr, 0) > 0) {
    socket_ = File(SD_LISTEN_FDS_START, Code::no_daemon, {});
    fcntl(socket_.get(), F_SETFL, O_NONBLOCK);
    path_ = path_of(socket_);
  } else {
    fail(Code::no_daemon, "systemd passed {} socket(s), but fkqd takes one listening Unix stream socket", passed);
  }
  watch_.emplace(loop, socket_);
}

void Listener::accept_all(std::function<void(const File&)> on_client) {
  on_client_ = std::move(on_client);
  accept_waiting();
}

void Listener::accept_waiting() {
  // A stream of new clients must not keep the loop from those that it has.
  constexpr int kMostAtATime = 64;
  for (int accepted = 0; socket_ && accepted < kMostAtATime; ++accepted) {
    const int descriptor = accept4(socket_.get(), nullptr, nullptr, SOCK_CLOEXEC);
    if (descriptor < 0 && errno == EAGAIN) {
      watch_->when_readable([this] { accept_waiting(); });
      return;
    }
    try {
      on_client_(File(descriptor, Code::internal, "cannot accept a client"));
    } catch (const std::exception& error) {
      spdlog::warn("{}", error.what());
      retry_timer_.set(std::chrono::seconds(1), [this] { accept_waiting(); });
      return;
    }
  }
  if (socket_) retry_timer_.set({}, [this] { accept_waiting(); });
}

void Listener::close() {
  if (!socket_) return;
  std::error_code ignored;
  if (is_ours_) fs::remove(path_, ignored);
  watch_.reset();
  socket_ = {};
}

}  // namespace fkq
