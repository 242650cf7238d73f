#include "daemon/server.h"

#include <sys/socket.h>

#include <algorithm>

#include <spdlog/spdlog.h>

#include "daemon/protocol/socket.h"

namespace fkq {
namespace {

namespace fs = std::filesystem;

constexpr std::chrono::seconds kDrainLimit{10};
constexpr std::chrono::milliseconds kPause{20};

/// A socket that nobody answers on was left by a crash, and is replaced.
File claim_socket(const fs::path& path) {
  if (fs::exists(fs::symlink_status(path))) {
    if (!fs::is_socket(path))
      fail(Code::no_daemon, "cannot listen on {}: it exists, and is not a socket", path.string());
    if (try_connect(path)) fail(Code::no_daemon, "another fkqd is listening on {}", path.string());
    if (errno == ECONNREFUSED) fs::remove(path);
  }
  fs::create_directories(path.parent_path());
  return listen_at(path);
}

}  // namespace

Server::Server(ServerOptions options)
    : options_(std::move(options)),
      state_(options_.places.state),
      listener_(claim_socket(options_.places.socket)),
      listener_watch_(std::in_place, loop_, listener_),
      pool_(loop_, state_.tunings(), options_.devices,
            [this] {
              spdlog::info("fkqd {} is ready on {}", FKQ_VERSION, options_.places.socket.string());
              accept_clients();
              watch_for_idleness();
            }),
      service_(state_, pool_, options_.places.socket, [this] { begin_stopping(); }),
      retry_timer_(loop_),
      idle_timer_(loop_),
      stop_timer_(loop_) {
  loop_.on_termination([this] { begin_stopping(); });
}

Server::~Server() {
  stop_listening();
  service_.cancel_all();
}

void Server::accept_clients() {
  while (listener_) {
    const int descriptor = accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC);
    if (descriptor < 0 && errno == EAGAIN) {
      listener_watch_->when_readable([this] { accept_clients(); });
      return;
    }
    try {
      connections_.push_back(std::make_shared<Connection>(
          loop_, File(descriptor, Code::internal, "cannot accept a client"),
          Connection::Events{[this](const Request& request) { service_.handle(request); },
                             [this](const Connection* closed) {
                               connections_.remove_if([&](const auto& one) { return one.get() == closed; });
                               for (DeviceService& device : pool_.devices()) device.drop_abandoned();
                               watch_for_idleness();
                             }}));
    } catch (const std::exception& error) {
      spdlog::warn("{}", error.what());
      retry_timer_.set(std::chrono::seconds(1), [this] { accept_clients(); });
      return;
    }
  }
}

void Server::watch_for_idleness() {
  if (!options_.idle_exit) return;
  idle_timer_.set(*options_.idle_exit, [this] {
    const bool is_idle = connections_.empty() &&
                         std::ranges::all_of(pool_.devices(), [](const auto& device) { return device.load() == 0; });
    is_idle ? begin_stopping() : watch_for_idleness();
  });
}

void Server::stop_listening() {
  if (!listener_) return;
  std::error_code ignored;
  fs::remove(options_.places.socket, ignored);
  listener_watch_.reset();
  listener_ = {};
}

void Server::begin_stopping() {
  if (!listener_) return;
  spdlog::info("stopping");
  stop_listening();
  stop_when_settled(Clock::now() + kDrainLimit);
}

void Server::stop_when_settled(Clock::time_point deadline) {
  stop_timer_.set(kPause, [this, deadline] {
    const bool is_settled =
        std::ranges::all_of(connections_, [](const auto& connection) { return connection->is_settled(); });
    if (Clock::now() > deadline) service_.cancel_all();
    // The extra moment is for those last results to reach their clients.
    is_settled || Clock::now() > deadline + 10 * kPause ? loop_.stop() : stop_when_settled(deadline);
  });
}

}  // namespace fkq
