#include "daemon/systemd.h"

#include <sys/stat.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include <mutex>

#include <fmt/chrono.h>
#include <spdlog/sinks/base_sink.h>
#include <spdlog/spdlog.h>

#include "daemon/system/printable.h"

namespace fkq {
namespace {

bool logs_to_journal() {
  const char* const stream = std::getenv("JOURNAL_STREAM");
  struct stat status{};
  return stream != nullptr && fstat(STDERR_FILENO, &status) == 0 &&
         stream == fmt::format("{}:{}", status.st_dev, status.st_ino);
}

class LineSink final : public spdlog::sinks::base_sink<std::mutex> {
  void sink_it_(const spdlog::details::log_msg& message) override {  // NOLINT(readability-identifier-naming)
    const std::string text = printable({message.payload.begin(), message.payload.end()});
    const char* priority = SD_INFO;
    if (message.level == spdlog::level::warn) priority = SD_WARNING;
    if (message.level >= spdlog::level::err) priority = SD_ERR;
    const auto milliseconds =
        std::chrono::duration_cast<std::chrono::milliseconds>(message.time.time_since_epoch()).count();
    const std::string prefix = is_journal_
                                   ? priority
                                   : fmt::format("{:%F %T}.{:03} {}: ", fmt::localtime(milliseconds / 1000),
                                                 milliseconds % 1000, spdlog::level::to_string_view(message.level));
    std::fputs((prefix + text + '\n').c_str(), stderr);
  }
  void flush_() override {}  // NOLINT(readability-identifier-naming)

  bool is_journal_ = logs_to_journal();
};

}  // namespace

void start_logging() {
  spdlog::set_default_logger(std::make_shared<spdlog::logger>("fkqd", std::make_shared<LineSink>()));
}

void log_fatal(const char* message) noexcept {
  std::fprintf(stderr, "%s%s\n", logs_to_journal() ? SD_ERR : "fkqd: ", printable(message, "\n").c_str());
}

void notify_ready(const std::string& status) { sd_notify(0, ("READY=1\nSTATUS=" + status).c_str()); }

void notify_reloading() {
  const auto now = std::chrono::duration_cast<std::chrono::microseconds>(Clock::now().time_since_epoch());
  sd_notify(0, fmt::format("RELOADING=1\nMONOTONIC_USEC={}", now.count()).c_str());
}

void notify_stopping() { sd_notify(0, "STOPPING=1"); }

Watchdog::Watchdog(EventLoop& loop, std::function<bool()> makes_progress)
    : makes_progress_(std::move(makes_progress)), timer_(loop) {
  std::uint64_t limit = 0;
  if (sd_watchdog_enabled(0, &limit) <= 0) return;
  period_ = std::chrono::microseconds(limit / 4);
  timer_.set(period_, [this] { feed(); });
}

void Watchdog::feed() {
  if (makes_progress_()) sd_notify(0, "WATCHDOG=1");
  timer_.set(period_, [this] { feed(); });
}

}  // namespace fkq
