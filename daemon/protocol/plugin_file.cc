#include "daemon/protocol/plugin_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "kernels/plan/result.h"
#include "kernels/problem/key.h"

namespace fkq {

PluginFile PluginFile::read(const std::filesystem::path& path) {
  const File file = File::open(path, O_RDONLY | O_NONBLOCK);
  struct stat status{};
  if (fstat(file.get(), &status) != 0 || !S_ISREG(status.st_mode)) fail(Code::bad_file, "it is not a regular file");
  if ((status.st_mode & (S_IWGRP | S_IWOTH)) != 0) fail(Code::denied, "it is writable by others: chmod go-w");
  if (status.st_uid != 0 && status.st_uid != geteuid())
    fail(Code::denied, "it is writable by others: user {} owns it, who is neither root nor the one who runs fkq",
         status.st_uid);
  const std::string bytes = file.read_at(0, status.st_size);
  PluginFile plugin{as_valid_text(path.filename()) + '#' + key_of(bytes), File::in_memory()};
  plugin.copy.append(bytes);
  plugin.copy.seal(File::Seal::contents);
  return plugin;
}

}  // namespace fkq
