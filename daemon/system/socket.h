// Unix stream sockets that carry descriptors beside their bytes.
#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <span>

#include "store/file/file.h"

namespace fkq {

/// The kernel's limit for one message.
inline constexpr std::size_t kMostFilesPerMessage = 253;

/// Paths may be longer than the 107 bytes that a socket address holds. `try_connect` sets `errno` if it gives nothing.
/// A `limit` other than 0 ends the wait for a listener whose queue is full, with EAGAIN.
File try_connect(const std::filesystem::path& path, std::chrono::seconds limit = {});
File listen_at(const std::filesystem::path& path);

/// Sends what the socket takes now; `files` go with the first byte. 0 if it is full, nothing if the peer is gone.
/// It is also 0, with `errno` ETOOMANYREFS, while this user has too many descriptors on their way through sockets.
std::optional<std::size_t> send_some(const File& socket, std::string_view bytes, std::span<const File> files);
/// On a blocking socket. False if the peer is gone.
[[nodiscard]] bool send_all(const File& socket, std::string_view bytes, std::span<const File> files = {});

/// Appends what has arrived, which may be nothing. False once the peer has no more to send. A read ends with the
/// message that brought descriptors, so those belong to the last byte appended.
[[nodiscard]] bool receive_some(const File& socket, std::string& bytes, Files& files);
/// Whether the next byte to be read comes with descriptors.
[[nodiscard]] bool files_come_next(const File& socket);
/// Like `receive_some`, but stops short of any message that brings descriptors.
[[nodiscard]] bool receive_without_files(const File& socket, std::string& bytes);
/// Like `receive_some`, but never waits.
[[nodiscard]] bool receive_arrived(const File& socket, std::string& bytes, Files& files);
/// Like `receive_some` on a blocking socket, but spins first.
[[nodiscard]] bool receive_soon(const File& socket, std::string& bytes, Files& files);

/// Calls `is_over` again and again for a fraction of a millisecond, and says whether it came true. Waking a thread
/// that sleeps costs as much as a small job. On a host with few cores, it gives up at once.
bool spin_until(const std::function<bool()>& is_over);

}  // namespace fkq
