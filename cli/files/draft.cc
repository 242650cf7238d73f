#include "cli/files/draft.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <random>

#include "cli/files/tensor_file.h"

namespace fkq {
namespace {

namespace fs = std::filesystem;

std::shared_ptr<const fs::path> temporary_name_beside(const fs::path& file) {
  const fs::path name = file.parent_path() / fmt::format(".fkq-{:08x}.tmp", std::random_device()());
  return {new fs::path(name), [](const fs::path* owned) {
            unlink(owned->c_str());
            delete owned;
          }};
}

/// Whether these are the first bytes of JSON, of safetensors, or of another format that holds tensors.
bool starts_known_format(std::string_view start) {
  constexpr std::array kMagics = {"{", "[", "\xef\xbb\xbf{", "\x93NUMPY", "PK", "\x80", "\x89HDF", "GGUF"};
  constexpr std::size_t kSafetensorsBrace = 8;
  return start.find('{') == kSafetensorsBrace ||
         std::ranges::any_of(kMagics, [&](const char* magic) { return start.starts_with(magic); });
}

}  // namespace

bool is_stream(const fs::path& file) {
  std::error_code unreadable;
  return fs::is_other(fs::status(file, unreadable));
}

void require_writable(const fs::path& file) {
  std::error_code unreadable;
  const fs::file_status status = fs::status(file, unreadable);
  const std::string what = "cannot write " + file.string();
  if (fs::is_directory(status) || !file.has_filename()) fail(Code::bad_file, "{}: it is a folder", what);
  if (fs::exists(status) && access(file.c_str(), W_OK) != 0) fail_with_errno(Code::bad_file, what);
  if (!is_stream(file)) FileDraft{file};
}

void require_same_format(const fs::path& file, std::string_view extension, std::string_view magic) {
  if (std::error_code unreadable; !fs::is_regular_file(file, unreadable)) return;
  constexpr std::int64_t kTellingBytes = 32;
  const File old = File::open(file, O_RDONLY);
  const std::string start = old.read_at(0, std::min(old.size(), kTellingBytes));
  if (start.empty() || start.starts_with(magic)) return;
  if (resolved(file).extension() == extension && !starts_known_format(start)) return;
  fail(Code::bad_file, "cannot write {}: it exists and is no {} file, so it would be lost", file.string(), extension);
}

FileDraft::FileDraft(const fs::path& target) : target_(target), is_stream_(is_stream(target)) {
  int descriptor = -1;
  if (is_stream_) {
    descriptor = open(target_.c_str(), O_WRONLY | O_CLOEXEC);
  } else {
    target_ = resolved(target);
    descriptor = open(target_.parent_path().c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
    if (descriptor < 0) {
      path_ = temporary_name_beside(target_);
      descriptor = open(path_->c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0666);
    }
  }
  if (descriptor < 0) fail_to_write();
  file_ = File(descriptor, Code::bad_file, {});
}

void FileDraft::fail_to_write() const { fail_with_errno(Code::bad_file, "cannot write " + target_.string()); }

void FileDraft::append(std::string_view bytes) const try { file_.append(bytes); } catch (const Error& error) {
  fail(Code::bad_file, "{}: {}", target_.string(), error.what());
}

void FileDraft::append(const File& from, std::int64_t offset, std::int64_t bytes) const {
  constexpr std::int64_t kPieceBytes = 4 << 20;
  for (std::int64_t done = 0; done < bytes; done += kPieceBytes)
    append(from.read_at(offset + done, std::min(kPieceBytes, bytes - done)));
}

void FileDraft::finish() const {
  if (!is_stream_ && fdatasync(file_.get()) != 0) fail_to_write();
}

const fs::path& FileDraft::own_path() {
  if (!path_) {
    path_ = temporary_name_beside(target_);
    const std::string self = fmt::format("/proc/self/fd/{}", file_.get());
    if (linkat(AT_FDCWD, self.c_str(), AT_FDCWD, path_->c_str(), AT_SYMLINK_FOLLOW) != 0) fail_to_write();
  }
  return *path_;
}

void FileDraft::sync_folder() const {
  const int descriptor = open(target_.parent_path().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (descriptor < 0) {
    // A folder that may be written to but not read is flushed with its whole file system.
    if (syncfs(file_.get()) != 0) fail_to_write();
    return;
  }
  const File folder(descriptor, Code::bad_file, {});
  // Some network file systems have no folders to flush.
  if (fsync(folder.get()) != 0 && errno != EINVAL) fail_to_write();
}

void FileDraft::replace_target() {
  if (is_stream_) return;
  std::error_code is_new;
  if (const auto replaced = fs::status(target_, is_new); !is_new) fs::permissions(own_path(), replaced.permissions());
  if (rename(own_path().c_str(), target_.c_str()) != 0) fail_to_write();
  sync_folder();
}

bool FileDraft::create_target() {
  if (is_stream_) return true;
  // NFS can do only the second, and FAT only the first.
  if (renameat2(AT_FDCWD, own_path().c_str(), AT_FDCWD, target_.c_str(), RENAME_NOREPLACE) != 0 &&
      link(own_path().c_str(), target_.c_str()) != 0) {
    if (fs::is_regular_file(target_)) return false;
    replace_target();
  }
  sync_folder();
  return true;
}

}  // namespace fkq
