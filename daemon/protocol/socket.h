// Unix stream sockets that carry descriptors beside their bytes.
#pragma once

#include <optional>
#include <span>

#include "daemon/protocol/file.h"

namespace fkq {

/// The kernel's limit for one message.
inline constexpr std::size_t kMostFilesPerMessage = 253;

/// Paths may be longer than the 107 bytes that a socket address holds. `try_connect` sets `errno` if it gives nothing.
File try_connect(const std::filesystem::path& path);
File listen_at(const std::filesystem::path& path);

/// Sends what the socket takes; `files` go with the first byte. 0 if it would block, nothing if the peer is gone.
std::optional<std::size_t> send_some(const File& socket, std::string_view bytes, std::span<const File> files);
/// On a blocking socket. False if the peer is gone.
[[nodiscard]] bool send_all(const File& socket, std::string_view bytes, std::span<const File> files = {});

/// Appends what has arrived, which may be nothing. False once the peer has no more to send. A read ends with the
/// message that brought descriptors, so those belong to the last byte appended.
[[nodiscard]] bool receive_some(const File& socket, std::string& bytes, Files& files);

}  // namespace fkq
