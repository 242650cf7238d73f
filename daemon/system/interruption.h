// Putting off Ctrl-C until a command has told what it has done.
#pragma once

namespace fkq {

/// From now on SIGINT, SIGTERM and SIGHUP are only noted. Another, a second or more later, ends the process at once.
void defer_interruptions();
[[nodiscard]] bool is_interrupted();
/// Ends the process by the signal that was noted, if one was.
void end_if_interrupted();

}  // namespace fkq
