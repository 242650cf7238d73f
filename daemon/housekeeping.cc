#include "daemon/housekeeping.h"

#include <spdlog/spdlog.h>

namespace fkq {
namespace {

constexpr std::chrono::seconds kTidyEvery{3600};
constexpr std::chrono::seconds kRecoverEvery{2};

void log_failure(const std::optional<Failure>& failure) {
  if (failure) spdlog::warn("old records cannot be removed: {}", failure->message);
}

}  // namespace

Housekeeping::Housekeeping(Service& service)
    : service_(service), timer_(service.host.loop), recovery_timer_(service.host.loop), chores_(service.host.loop) {
  service_.host.state.tunings().records().on_trouble(
      [this] { service_.host.loop.post([this] { recover_tunings(); }); });
  recover_tunings();
}

Housekeeping::~Housekeeping() { service_.host.state.tunings().records().on_trouble({}); }

void Housekeeping::recover_tunings() {
  KeyValues& records = service_.host.state.tunings().records();
  if (recovery_timer_.is_set() || records.trouble().empty()) return;
  recovery_timer_.set(kRecoverEvery, [this, &records] {
    records.recover();
    recover_tunings();
  });
}

void Housekeeping::tidy() {
  const Config& config = service_.host.config;
  timer_.set(std::min(kTidyEvery, config.keep_detached), [this] { tidy(); });
  service_.detached.remove_expired();
  if (!chores_.is_idle()) return;
  if (config.stored_choices > 0) {
    chores_.add([&tunings = service_.host.state.tunings(), most = config.stored_choices] { tunings.prune(most); },
                log_failure);
  }
  prune_history();
}

/// In steps, so that neither commits nor a stop wait long.
void Housekeeping::prune_history() {
  constexpr std::int64_t kDayUs = 86'400'000'000;
  const Config& config = service_.host.config;
  const std::int64_t rows = config.history_rows > 0 ? config.history_rows : std::numeric_limits<std::int64_t>::max();
  const std::int64_t oldest = config.history_days > 0 ? microseconds_since_1970() - config.history_days * kDayUs : 0;
  const auto has_more = std::make_shared<bool>(false);
  chores_.add(
      [&history = service_.host.state.history(), rows, oldest, has_more] { *has_more = history.prune(rows, oldest); },
      [this, has_more](const std::optional<Failure>& failure) {
        log_failure(failure);
        if (*has_more) prune_history();
      });
}

}  // namespace fkq
