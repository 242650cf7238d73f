#include "store/durable/durable.h"

#include <fcntl.h>
#include <unistd.h>
#include <xxhash.h>

#include <fstream>
#include <sstream>

namespace fkq {
namespace {

namespace fs = std::filesystem;

/// 16 hexadecimal digits between two newlines.
constexpr std::size_t kChecksumBytes = 18;

std::string with_checksum(std::string_view text) {
  return fmt::format("{}\n{:016x}\n", text, XXH3_64bits(text.data(), text.size()));
}

}  // namespace

void flush_to_disk(const File& file, const fs::path& path) {
  if (fsync(file.get()) != 0) fail_with_errno(Code::store_fault, "cannot write " + path.string());
}

void flush_folder(const fs::path& folder) {
  flush_to_disk(File::open(folder, O_RDONLY | O_DIRECTORY, Code::store_fault), folder);
}

void replace_file(const fs::path& path, std::string_view text, Flush flush) {
  const fs::path draft = path.string() + ".new";
  try {
    const File file = File::open(draft, O_WRONLY | O_CREAT | O_TRUNC);
    file.append(text);
    if (flush == Flush::yes) flush_to_disk(file, draft);
    fs::rename(draft, path);
  } catch (const std::exception& error) {
    unlink(draft.c_str());
    fail(Code::store_fault, "{}: {}", path.string(), error.what());
  }
  if (flush == Flush::yes) flush_folder(path.parent_path());
}

void write_checked(const fs::path& path, std::string_view text, Flush flush) {
  replace_file(path, with_checksum(text), flush);
}

std::optional<std::string> read_checked(const fs::path& path) {
  std::ostringstream stream;
  stream << std::ifstream(path).rdbuf();
  const std::string contents = stream.str();
  if (contents.size() < kChecksumBytes) return std::nullopt;
  std::string text = contents.substr(0, contents.size() - kChecksumBytes);
  if (with_checksum(text) != contents) return std::nullopt;
  return text;
}

std::int64_t Watermark::get() const { return std::stoll(read_checked(path_).value_or("0")); }

void Watermark::set(std::int64_t value) try {
  // In place and of a fixed length, so it needs no more room.
  const std::string contents = with_checksum(fmt::format("{:020}", value));
  const File file = File::open(path_, O_WRONLY | O_CREAT);
  file.append(contents);
  file.resize(std::ssize(contents));
} catch (const Error&) {
  return;
}

std::vector<std::string> Markers::list() const {
  std::vector<std::string> words;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_)) {
    const std::string name = entry.path().filename();
    if (name.starts_with(prefix_)) words.push_back(name.substr(prefix_.size()));
  }
  return words;
}

void Markers::add(const std::string& word) const {
  File::open(path_of(word), O_WRONLY | O_CREAT, Code::store_fault);
  flush_folder(folder_);
}

void Markers::replace(const std::string& word, const std::string& successor) const {
  if (rename(path_of(word).c_str(), path_of(successor).c_str()) == 0) return flush_folder(folder_);
  add(successor);
  remove(word);
}

void Markers::remove(const std::string& word) const {
  if (unlink(path_of(word).c_str()) != 0 && errno != ENOENT)
    fail_with_errno(Code::store_fault, "cannot remove " + path_of(word).string());
  flush_folder(folder_);
}

}  // namespace fkq
