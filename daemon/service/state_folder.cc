#include "daemon/service/state_folder.h"

#include <fcntl.h>
#include <sys/file.h>

#include <thread>

#include "daemon/protocol/places.h"

namespace fkq {
namespace {

constexpr const char* kTunings = "tunings";
constexpr const char* kHistory = "history.db";

File claim(const std::filesystem::path& folder) {
  make_private_folder(folder);
  File lock = File::open(folder, O_RDONLY | O_DIRECTORY, Code::store_fault);
  // A daemon that is on its way out gets a moment to leave.
  for (int attempt = 0; flock(lock.get(), LOCK_EX | LOCK_NB) != 0; ++attempt) {
    if (errno != EWOULDBLOCK) fail_with_errno(Code::store_fault, "cannot lock " + folder.string());
    if (attempt == 100) fail(Code::store_fault, "another fkqd is using {}", folder.string());
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  TuningStore::require_readable(folder / kTunings);
  require_readable_history(folder / kHistory);
  return lock;
}

}  // namespace

StateFolder::StateFolder(const std::filesystem::path& folder)
    : path_(std::filesystem::absolute(folder)),
      lock_(claim(path_)),
      tunings_(path_ / kTunings),
      history_(path_ / kHistory) {}

}  // namespace fkq
