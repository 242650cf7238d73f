#include "cli/fkq/logs/line_reader.h"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <utility>

#include "cli/fkq/logs/words.h"
#include "daemon/system/process.h"

namespace fkq {
namespace {

constexpr std::size_t kBufferBytes = 1 << 20;
constexpr std::string_view kBom = "\xef\xbb\xbf";

/// Empty for plain text.
std::string_view packer_of(std::string_view opening) {
  if (opening.starts_with("\3757zXZ")) return "xz";
  if (opening.starts_with("\x1f\x8b")) return "gzip";
  if (opening.starts_with("\x28\xb5\x2f\xfd")) return "zstd";
  return opening.starts_with("BZh") ? "bzip2" : "";
}

}  // namespace

std::string_view tidied(std::string_view text) {
  return trimmed(text.starts_with(kBom) ? text.substr(kBom.size()) : text);
}

LineReader::LineReader(const std::string& path)
    : file_(path == "-" ? dup(STDIN_FILENO) : open(path.c_str(), O_RDONLY | O_CLOEXEC), Code::bad_file,
            "cannot open it"),
      is_regular_(path != "-" && file_.is_regular()),
      buffer_(kBufferBytes, '\0'),
      unread_(std::string_view(buffer_).substr(0, 0)) {
  if (file_.is_regular()) unpack_with(packer_of(file_.read_at(0, std::min<std::int64_t>(file_.size(), 8))));
  while (unread_.size() < buffer_.size() && fill()) continue;
  if (const std::string_view packer = packer_of(unread_); !packer.empty())
    fail(Code::bad_file, "it is packed: give the file's name, or pipe it through `{} -dc`", packer);
  if (!contains(unread_, "\n") && contains(unread_, "\r")) line_end_ = '\r';
}

LineReader::~LineReader() {
  // With nobody reading, the unpacker ends at its next write.
  file_ = {};
  if (unpacker_pid_ != 0) waitpid(unpacker_pid_, nullptr, 0);
}

void LineReader::unpack_with(std::string_view program) {
  if (program.empty()) return;
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) fail_with_errno(Code::bad_file, "cannot make a pipe");
  const File packed = std::exchange(file_, File(ends[0], Code::bad_file, "pipe"));
  unpacker_ = program;
  unpacker_pid_ = spawn({"/bin/sh", "-c", fmt::format("exec {} -dc <&3", program)},
                        {{STDOUT_FILENO, File(ends[1], Code::bad_file, "pipe")}, {3, packed}});
}

void LineReader::finish_unpacking() {
  int status = 0;
  if (unpacker_pid_ != 0) TEMP_FAILURE_RETRY(waitpid(std::exchange(unpacker_pid_, 0), &status, 0));
  if (status != 0) fail(Code::bad_file, "cannot unpack it: {} {}", unpacker_, describe_exit(status));
}

bool LineReader::fill() {
  if (has_ended_) return false;
  const std::size_t kept = unread_.size();
  std::memmove(buffer_.data(), unread_.data(), kept);
  const ssize_t count = TEMP_FAILURE_RETRY(read(file_.get(), buffer_.data() + kept, buffer_.size() - kept));
  if (count < 0) fail_with_errno(Code::bad_file, "cannot read it");
  unread_ = {buffer_.data(), kept + count};
  has_ended_ = count == 0;
  if (has_ended_) finish_unpacking();
  return !has_ended_;
}

std::string_view LineReader::next_piece() {
  if (unread_.empty()) fill();
  return std::exchange(unread_, unread_.substr(0, 0));
}

std::optional<Line> LineReader::next() {
  for (;;) {
    if (const std::size_t end = unread_.find(line_end_); end != std::string_view::npos) {
      const std::string_view text = unread_.substr(0, end);
      unread_.remove_prefix(end + 1);
      if (!std::exchange(is_in_overlong_line_, false)) return Line{tidied(text)};
      continue;
    }
    if (is_in_overlong_line_) unread_.remove_prefix(unread_.size());
    is_in_overlong_line_ = is_in_overlong_line_ || unread_.size() == buffer_.size();
    const bool is_overlong = unread_.size() == buffer_.size();
    if (!is_overlong && fill()) continue;
    if (unread_.empty()) return std::nullopt;
    return Line{tidied(std::exchange(unread_, unread_.substr(0, 0))), !is_overlong, is_overlong};
  }
}

}  // namespace fkq
