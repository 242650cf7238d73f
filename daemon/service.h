// What each line from a client means: a job, or a command.
#pragma once

#include "daemon/connection.h"
#include "daemon/device_pool.h"
#include "daemon/state_folder.h"
#include "kernels/problem/fields.h"

namespace fkq {

class Service {
 public:
  /// `on_stop` is called when a client who may has asked the daemon to stop.
  Service(StateFolder& state, DevicePool& pool, std::filesystem::path socket, Callback on_stop);

  /// Never fails: whatever goes wrong is the reply.
  void handle(const Request& request);

  /// Finishes every job that is still under way as cancelled, so that its client and the history hear of it.
  void cancel_all();

 private:
  void submit(const Request& request, const json::value& job, const std::optional<Failure>& refusal);
  json::object answer(const std::string& command, const Fields& fields, std::uint32_t uid);
  [[nodiscard]] json::object status() const;
  [[nodiscard]] json::object kernels() const;
  json::object tunings(const Fields& fields);

  StateFolder& state_;
  DevicePool& pool_;
  std::filesystem::path socket_;
  Callback on_stop_;
  Clock::time_point started_ = Clock::now();
  std::map<std::int64_t, TicketPtr> under_way_;
  /// Since the start, by `State`.
  std::array<std::int64_t, 3> finished_{};
};

}  // namespace fkq
