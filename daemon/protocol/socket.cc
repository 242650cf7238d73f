#include "daemon/protocol/socket.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <utility>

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
  if (name.size() >= sizeof address.sun_path) return errno = ENAMETOOLONG, -1;
  name.copy(address.sun_path, name.size());
  return action(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address);
}

File make_socket(int flags) {
  return {socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | flags, 0), Code::no_daemon, "cannot make a socket"};
}

}  // namespace

File try_connect(const std::filesystem::path& path) {
  const File socket = make_socket(0);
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
  const ssize_t sent = TEMP_FAILURE_RETRY(sendmsg(socket.get(), &message, MSG_NOSIGNAL));
  if (sent >= 0) return sent;
  return errno == EAGAIN ? std::optional<std::size_t>(0) : std::nullopt;
}

bool send_all(const File& socket, std::string_view bytes, std::span<const File> files) {
  while (!bytes.empty()) {
    const auto sent = send_some(socket, bytes, std::exchange(files, {}));
    if (!sent) return false;
    bytes.remove_prefix(*sent);
  }
  return true;
}

bool receive_some(const File& socket, std::string& bytes, Files& files) {
  std::array<char, 1 << 16> buffer;
  iovec piece{buffer.data(), buffer.size()};
  Control control;
  msghdr message{
      .msg_iov = &piece, .msg_iovlen = 1, .msg_control = control.bytes.data(), .msg_controllen = control.bytes.size()};
  const ssize_t got = TEMP_FAILURE_RETRY(recvmsg(socket.get(), &message, MSG_CMSG_CLOEXEC));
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

}  // namespace fkq
