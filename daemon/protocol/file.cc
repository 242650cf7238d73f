#include "daemon/protocol/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>

namespace fkq {
namespace {

struct stat status_of(int descriptor) {
  struct stat status{};
  if (fstat(descriptor, &status) != 0) fail_with_errno(Code::bad_file, "cannot inspect a file");
  return status;
}

/// Repeats `transfer(bytes done)` until all `bytes` have moved.
template <class Transfer>
void transfer_all(std::int64_t bytes, const char* what, Transfer transfer) {
  for (std::int64_t done = 0; done < bytes;) {
    const ssize_t moved = TEMP_FAILURE_RETRY(transfer(done));
    if (moved < 0) fail_with_errno(Code::bad_file, what);
    if (moved == 0) fail(Code::bad_file, "the file is truncated: it ends {} bytes early", bytes - done);
    done += moved;
  }
}

}  // namespace

File::File(int descriptor, Code code, const std::string& what) {
  if (descriptor < 0) fail_with_errno(code, what);
  descriptor_ = {new int(descriptor), [](const int* owned) {
                   close(*owned);
                   delete owned;
                 }};
}

File File::open(const std::filesystem::path& path, int flags, Code code) {
  const std::string what = "cannot open " + path.string();
  return {::open(path.c_str(), flags | O_CLOEXEC, 0666), code, what};
}

File File::in_memory() {
  return {memfd_create("fkq", MFD_CLOEXEC), Code::out_of_memory, "cannot make a file in memory"};
}

bool File::is_regular() const { return S_ISREG(status_of(get()).st_mode); }

std::int64_t File::size() const { return status_of(get()).st_size; }

void File::read_at(std::int64_t offset, void* to, std::int64_t bytes) const {
  transfer_all(bytes, "cannot read", [&](std::int64_t done) {
    return pread(get(), static_cast<char*>(to) + done, bytes - done, offset + done);
  });
}

std::string File::read_at(std::int64_t offset, std::int64_t bytes) const {
  std::string text(bytes, '\0');
  read_at(offset, text.data(), bytes);
  return text;
}

std::string File::read_rest() const {
  std::string text;
  std::array<char, 1 << 16> piece{};
  while (const ssize_t got = TEMP_FAILURE_RETRY(read(get(), piece.data(), piece.size()))) {
    if (got < 0) fail_with_errno(Code::bad_file, "cannot read");
    text.append(piece.data(), got);
  }
  return text;
}

void File::write_at(std::int64_t offset, const void* from, std::int64_t bytes) const {
  transfer_all(bytes, "cannot write", [&](std::int64_t done) {
    return pwrite(get(), static_cast<const char*>(from) + done, bytes - done, offset + done);
  });
}

void File::append(std::string_view bytes) const {
  transfer_all(std::ssize(bytes), "cannot write",
               [&](std::int64_t done) { return write(get(), bytes.data() + done, bytes.size() - done); });
}

}  // namespace fkq
