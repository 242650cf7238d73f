// Starting fkq's other programs.
#pragma once

#include <sys/types.h>

#include <map>
#include <optional>

#include "store/file/file.h"

namespace fkq {

/// Starts `arguments[0]` in a session of its own, with default signals. It gets `descriptors` under those numbers,
/// /dev/null as input, our standard output and error unless they are among those, and nothing else. Its environment
/// is `variables`, each as NAME=VALUE, or else ours.
pid_t spawn(const std::vector<std::string>& arguments, const std::map<int, File>& descriptors,
            const std::optional<std::vector<std::string>>& variables = {});

/// For `posix_spawn`: the list ends in a null pointer.
std::vector<char*> pointers_to(const std::vector<std::string>& texts);

/// The letter that `ps` shows, such as T for stopped and Z for ended. 0 if there is no such process.
char process_state(pid_t process);

/// Such as "exited with status 1", from what `waitpid` gives.
std::string describe_exit(int status);

}  // namespace fkq
