#include "daemon/system/socket.h"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <cstring>

namespace fkq {
namespace {

struct Control {
  alignas(cmsghdr) std::array<char, CMSG_SPACE(kMostFilesPerMessage * sizeof(int))> bytes{};
};

/// Calls `bind` or `connect`. A long path is reached through a descriptor of its folder.
int at_address(int (*action)(int, const sockaddr*, socklen_t), const File& socket, const std::filesystem::path& path) {
  sockaddr_un address{.sun_family = AF_UNIX};
  std::string name = path.string();
  File folder;
  if (name.size() >= sizeof address.sun_path) {
    const int descriptor = open(path.parent_path().c_str(), O_PATH | O_CLOEXEC);
    if (descriptor < 0) return -1;
    folder = File(descriptor, Code::no_daemon, {});
    name = fmt::format("/proc/self/fd/{}/{}", descriptor, path.filename().string());
  }
  if (name.size() >= sizeof address.sun_path) {
    errno = ENAMETOOLONG;
    return -1;
  }
  name.copy(address.sun_path, name.size());
  return action(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address);
}

File make_socket(int flags) {
  return {socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | flags, 0), Code::no_daemon, "cannot make a socket"};
}

constexpr std::size_t kLongestRead = 1 << 16;

/// How many of the next `most` bytes have arrived. Nothing if descriptors come with them.
std::optional<std::size_t> peek_plain_bytes(const File& socket, std::size_t most) {
  std::array<char, kLongestRead> buffer;
  iovec piece{buffer.data(), most};
  msghdr message{.msg_iov = &piece, .msg_iovlen = 1};
  const ssize_t got = TEMP_FAILURE_RETRY(recvmsg(socket.get(), &message, MSG_PEEK | MSG_DONTWAIT));
  if (got <= 0) return 0;
  return (message.msg_flags & MSG_CTRUNC) != 0 ? std::nullopt : std::optional<std::size_t>(got);
}

bool receive(const File& socket, std::string& bytes, Files& files, int flags, std::size_t most = kLongestRead) {
  std::array<char, kLongestRead> buffer;
  iovec piece{buffer.data(), most};
  Control control;
  msghdr message{
      .msg_iov = &piece, .msg_iovlen = 1, .msg_control = control.bytes.data(), .msg_controllen = control.bytes.size()};
  const ssize_t got = TEMP_FAILURE_RETRY(recvmsg(socket.get(), &message, MSG_CMSG_CLOEXEC | flags));
  if (got < 0) return errno == EAGAIN;
  for (cmsghdr* header = CMSG_FIRSTHDR(&message); header != nullptr; header = CMSG_NXTHDR(&message, header)) {
    if (header->cmsg_level != SOL_SOCKET || header->cmsg_type != SCM_RIGHTS) continue;
    for (std::size_t at = 0; at < header->cmsg_len - CMSG_LEN(0); at += sizeof(int)) {
      int descriptor = -1;
      std::memcpy(&descriptor, CMSG_DATA(header) + at, sizeof(int));
      files.emplace_back(descriptor, Code::internal, "received a bad descriptor");
    }
  }
  // Descriptors that found no room are gone, and later ones would be taken for them.
  if ((message.msg_flags & MSG_CTRUNC) != 0) return false;
  bytes.append(buffer.data(), got);
  return got > 0;
}

bool has_ended(const File& socket) {
  char next = 0;
  const ssize_t got = TEMP_FAILURE_RETRY(recv(socket.get(), &next, 1, MSG_PEEK | MSG_DONTWAIT));
  return got == 0 || (got < 0 && errno != EAGAIN);
}

bool has_cores_to_spare() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 && CPU_COUNT(&cores) >= 4;
}

}  // namespace

File try_connect(const std::filesystem::path& path, std::chrono::seconds limit) {
  const File socket = make_socket(0);
  const timeval timeout{.tv_sec = limit.count()};
  setsockopt(socket.get(), SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
  return at_address(connect, socket, path) == 0 ? socket : File();
}

File listen_at(const std::filesystem::path& path) {
  File socket = make_socket(SOCK_NONBLOCK);
  if (at_address(bind, socket, path) != 0 || listen(socket.get(), SOMAXCONN) != 0) {
    fail_with_errno(Code::no_daemon, "cannot listen on " + path.string());
  }
  return socket;
}

std::optional<std::size_t> send_some(const File& socket, std::string_view bytes, std::span<const File> files) {
  if (files.size() > kMostFilesPerMessage)
    fail(Code::internal, "{} descriptors are too many for one message", files.size());
  iovec piece{const_cast<char*>(bytes.data()), bytes.size()};
  msghdr message{.msg_iov = &piece, .msg_iovlen = 1};
  Control control;
  if (!files.empty()) {
    message.msg_control = control.bytes.data();
    message.msg_controllen = CMSG_SPACE(files.size() * sizeof(int));
    auto* const header = reinterpret_cast<cmsghdr*>(control.bytes.data());
    *header = {.cmsg_len = CMSG_LEN(files.size() * sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    for (std::size_t i = 0; i < files.size(); ++i) {
      const int descriptor = files[i].get();
      std::memcpy(CMSG_DATA(header) + i * sizeof(int), &descriptor, sizeof(int));
    }
  }
  const ssize_t sent = TEMP_FAILURE_RETRY(sendmsg(socket.get(), &message, MSG_NOSIGNAL | MSG_DONTWAIT));
  if (sent >= 0) return sent;
  return errno == EAGAIN || errno == ETOOMANYREFS ? std::optional<std::size_t>(0) : std::nullopt;
}

bool send_all(const File& socket, std::string_view bytes, std::span<const File> files) {
  while (!bytes.empty()) {
    const auto sent = send_some(socket, bytes, files);
    if (!sent) return false;
    if (pollfd room{.fd = socket.get(), .events = POLLOUT}; *sent == 0) {
      poll(&room, 1, -1);
    } else {
      files = {};
    }
    bytes.remove_prefix(*sent);
  }
  return true;
}

bool receive_some(const File& socket, std::string& bytes, Files& files) { return receive(socket, bytes, files, 0); }

bool files_come_next(const File& socket) { return !peek_plain_bytes(socket, 1); }

bool receive_without_files(const File& socket, std::string& bytes) {
  Files none;
  for (std::size_t most = kLongestRead; most > 0; most /= 2) {
    const auto plain = peek_plain_bytes(socket, most);
    if (plain == 0) return !has_ended(socket);
    if (plain) return receive(socket, bytes, none, MSG_DONTWAIT, *plain);
  }
  return true;
}

bool receive_arrived(const File& socket, std::string& bytes, Files& files) {
  return receive(socket, bytes, files, MSG_DONTWAIT);
}

bool receive_soon(const File& socket, std::string& bytes, Files& files) {
  // Unlike a read that finds nothing, a poll takes no lock that the sender needs.
  pollfd state{.fd = socket.get(), .events = POLLIN};
  spin_until([&] { return poll(&state, 1, 0) > 0; });
  return receive_some(socket, bytes, files);
}

bool spin_until(const std::function<bool()>& is_over) {
  static const bool kMaySpin = has_cores_to_spare();
  if (is_over()) return true;
  if (!kMaySpin) return false;
  const auto end = std::chrono::steady_clock::now() + std::chrono::microseconds(200);
  for (int round = 1; std::chrono::steady_clock::now() < end; ++round) {
    if (is_over()) return true;
    if (round % 64 == 0) sched_yield();
#ifdef __x86_64__
    // The core's other thread may be the one that we are waiting for.
    for (int pause = 0; pause < 4; ++pause) __builtin_ia32_pause();
#endif
  }
  return false;
}

}  // namespace fkq
