#include "daemon/system/interruption.h"

#include <atomic>
#include <csignal>
#include <cstdint>
#include <ctime>

namespace fkq {
namespace {

std::atomic<int> noted_signal = 0;
std::atomic<std::int64_t> noted_at_milliseconds = 0;

void end_by(int signal) {
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

void note_signal(int signal) {
  // Programs such as `timeout` send one signal twice in a row.
  constexpr std::int64_t kEchoMilliseconds = 1000;
  timespec clock{};
  clock_gettime(CLOCK_MONOTONIC, &clock);
  const std::int64_t now = clock.tv_sec * 1000 + clock.tv_nsec / 1'000'000;
  if (noted_signal.exchange(signal) == 0) noted_at_milliseconds = now;
  if (now - noted_at_milliseconds >= kEchoMilliseconds) end_by(signal);
}

}  // namespace

void defer_interruptions() {
  struct sigaction action{};
  action.sa_handler = note_signal;
  action.sa_flags = SA_RESTART;
  sigfillset(&action.sa_mask);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    struct sigaction inherited{};
    sigaction(signal, nullptr, &inherited);
    if (inherited.sa_handler != SIG_IGN) sigaction(signal, &action, nullptr);
  }
}

bool is_interrupted() { return noted_signal != 0; }

void end_if_interrupted() {
  if (is_interrupted()) end_by(noted_signal);
}

}  // namespace fkq
