#include <sys/resource.h>
#include <unistd.h>

#include <csignal>

#include <CLI/CLI.hpp>
#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>

#include "daemon/server.h"

namespace {

/// Every waiting job may hold several descriptors.
void raise_descriptor_limit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

int serve(int argc, char** argv) {
  std::string socket;
  std::string state;
  std::vector<std::string> devices = {"auto"};
  int idle_seconds = 0;
  CLI::App app("Runs GEMM and convolution jobs from a local socket, on plans that it has checked and tuned.", "fkqd");
  app.set_version_flag("--version", FKQ_VERSION);
  app.add_option("--socket", socket, "Where to listen")->type_name("PATH");
  app.add_option("--state-dir", state, "Where to keep tunings and history")->type_name("DIR");
  app.add_option("--devices", devices, "auto, cpu, or a list such as cuda:0,cuda:1")->delimiter(',')->type_name("LIST");
  app.add_option("--idle-exit", idle_seconds, "Stop after this long without a client or a search")
      ->check(CLI::PositiveNumber)
      ->type_name("SECONDS");
  fkq::ServerOptions options;
  try {
    app.parse(argc, argv);
    if (devices != std::vector<std::string>{"auto"}) {
      for (const std::string& name : devices) options.devices.push_back(fkq::DeviceName::parse(name));
    }
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  } catch (const fkq::Error& error) {
    fmt::print(stderr, "fkqd: {}\n", error.what());
    return 2;
  }
  if (socket.empty() || state.empty()) options.places = geteuid() == 0 ? fkq::system_places() : fkq::private_places();
  if (!socket.empty()) options.places.socket = std::filesystem::absolute(socket);
  if (!state.empty()) options.places.state = state;
  if (idle_seconds > 0) options.idle_exit = std::chrono::seconds(idle_seconds);

  std::signal(SIGPIPE, SIG_IGN);
  raise_descriptor_limit();
  spdlog::set_default_logger(spdlog::stderr_logger_mt("fkqd"));
  spdlog::set_pattern("%Y-%m-%d %H:%M:%S.%e %l: %v");
  fkq::Server(options).run();
  return 0;
}

}  // namespace

int main(int argc, char** argv) try { return serve(argc, argv); } catch (const std::exception& error) {
  std::fprintf(stderr, "fkqd: %s\n", error.what());
  return 1;
}
