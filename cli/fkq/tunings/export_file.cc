#include "cli/fkq/tunings/export_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>

namespace fkq {
namespace {

constexpr std::size_t kLongestRecord = std::size_t{4} << 20;
constexpr int kMostLinesBeforeRecord = 1000;
constexpr std::size_t kBlock = std::size_t{64} << 10;
constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";

}  // namespace

ExportFile::ExportFile(const std::string& path)
    : name_(path == "-" ? "stdin" : path),
      file_(path == "-" ? dup(STDIN_FILENO) : open(path.c_str(), O_RDONLY | O_CLOEXEC), Code::bad_file,
            "cannot open " + path) {
  if (path != "-" && std::filesystem::is_directory(path)) fail(Code::bad_file, "{} is a folder, not an export", path);
}

std::optional<std::string> ExportFile::next_line() {
  std::string line;
  while (!has_ended_) {
    const std::size_t end = std::min(buffer_.find('\n', taken_), buffer_.size());
    if (line.size() <= kLongestRecord) line.append(buffer_, taken_, end - taken_);
    taken_ = end + 1;
    if (end < buffer_.size()) return line;
    buffer_.resize(kBlock);
    const ssize_t count = TEMP_FAILURE_RETRY(read(file_.get(), buffer_.data(), kBlock));
    has_ended_ = count <= 0;
    if (count < 0) fail_with_errno(Code::bad_file, "cannot read " + name_);
    buffer_.resize(count);
    taken_ = 0;
  }
  return line.empty() ? std::nullopt : std::optional(line);
}

std::optional<Record> ExportFile::next() {
  while (auto line = next_line()) {
    ++line_number_;
    // Files that were joined may have one on any line.
    if (line->starts_with(kByteOrderMark)) line->erase(0, kByteOrderMark.size());
    if (line->find_first_not_of(" \t\r") == std::string::npos) continue;
    try {
      if (line->size() > kLongestRecord) fail(Code::bad_file, "it is longer than {} bytes", kLongestRecord);
      Record record = record_from_json(parse_json(*line, line_number_));
      has_records_ = true;
      return record;
    } catch (const Error& error) {
      if (!has_records_ && line_number_ >= kMostLinesBeforeRecord) {
        has_ended_ = true;
        fail(Code::bad_file, "{}: there is no choice up to line {}, so it is no export", name_, line_number_);
      }
      // The JSON parser names the line itself.
      if (error.code() != Code::bad_file) fail(Code::bad_file, "{}: {}", name_, error.what());
      fail(Code::bad_file, "{}: line {}: {}", name_, line_number_, error.what());
    }
  }
  return std::nullopt;
}

}  // namespace fkq
