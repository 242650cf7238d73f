#include <algorithm>
#include <cstdio>

#include "cli/flags/command_line.h"

namespace fkq {
namespace {

/// Last first, and with `--trans_b` spelt `--trans-b`.
std::vector<std::string> for_cli11(std::vector<std::string> arguments) {
  for (std::string& argument : arguments) {
    if (argument.starts_with("--")) std::replace(argument.begin(), std::ranges::find(argument, '='), '_', '-');
  }
  std::ranges::reverse(arguments);
  return arguments;
}

int run(int argc, char** argv) {
  CommandLine line;
  CLI::App& app = line.app;
  app.fallthrough()->require_subcommand(0, 1);
  app.set_version_flag("--version", FKQ_VERSION);
  app.add_option("--socket", line.common.socket,
                 "The daemon's socket. Default: $FKQ_SOCKET, the system service, or a private daemon")
      ->type_name("PATH");
  app.add_flag("--json", line.common.json, "Print JSON Lines");
  for (const auto add : {add_job_commands, add_workload_commands, add_record_commands, add_daemon_commands}) add(line);
  std::vector<std::string> arguments(argv + 1, argv + argc);
  // What follows `shapes --` is another program's command line.
  const auto dashes = std::ranges::find(arguments, "--");
  if (dashes != arguments.end() && std::find(arguments.begin(), dashes, "shapes") != dashes) {
    line.after_dashes.assign(dashes + 1, arguments.end());
    arguments.erase(dashes, arguments.end());
  }
  try {
    app.parse(for_cli11(std::move(arguments)));
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? kAllDone : kWrongUsage;
  }
  return line.action ? line.action() : (std::fputs(app.help().c_str(), stderr), kWrongUsage);
}

}  // namespace
}  // namespace fkq

int main(int argc, char** argv) try { return fkq::run(argc, argv); } catch (const std::exception& error) {
  return fkq::complain(error);
}
