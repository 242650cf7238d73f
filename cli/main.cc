#include <algorithm>
#include <cstdio>

#include <CLI/CLI.hpp>

#include "cli/commands/job_flags.h"
#include "cli/commands/table.h"
#include "kernels/problem/names.h"

namespace fkq {
namespace {

/// Every key is a flag, spelt with dashes or as in a job.
void add_job_flags(CLI::App& command, Op op, JobFlags& flags) {
  for (const FlagSpec& spec : flag_specs(op)) {
    std::string names = "--" + spec.key;
    std::ranges::replace(names, '_', '-');
    const auto note = [&flags, key = spec.key](const std::string& value) { flags[key].push_back(value); };
    CLI::Option* option = spec.kind.empty() ? command.add_flag(names, spec.help)
                                            : command.add_option(names, spec.help)->type_name(spec.kind);
    option->multi_option_policy(CLI::MultiOptionPolicy::TakeAll)->each(note);
  }
}

/// Last first, and with `--trans_b` spelt `--trans-b`.
std::vector<std::string> arguments_for_cli11(int argc, char** argv) {
  std::vector<std::string> arguments(argv + 1, argv + argc);
  for (std::string& argument : arguments) {
    if (argument.starts_with("--")) std::replace(argument.begin(), std::ranges::find(argument, '='), '_', '-');
  }
  std::ranges::reverse(arguments);
  return arguments;
}

int run(int argc, char** argv) {
  CommonOptions common;
  CLI::App app("Runs GEMM and convolution jobs through fkqd, on plans that it has checked and tuned.", "fkq");
  app.fallthrough()->require_subcommand(0, 1);
  app.set_version_flag("--version", FKQ_VERSION);
  app.add_option("--socket", common.socket,
                 "The daemon's socket. Default: $FKQ_SOCKET, the system service, or a private daemon")
      ->type_name("PATH");
  app.add_flag("--json", common.json, "Print JSON Lines");

  SubmitOptions options;
  std::vector<std::string> paths;
  JobFlags flags;
  CLI::App* submit =
      app.add_subcommand("submit", "Run the jobs in files, or one job given as flags")->require_subcommand(0, 1);
  submit->add_option("files", paths, "JSON or JSON Lines; - is standard input")->type_name("FILE");
  submit->add_flag("--print", options.print, "Show each result");
  submit->add_flag("--check", options.check, "Compare each result with a float64 reference");
  submit->footer("Also takes --socket and --json.");
  CLI::App* gemm = submit->add_subcommand("gemm", "activation(alpha * scale_a * scale_b * (a @ b) + beta * c + bias)");
  CLI::App* conv = submit->add_subcommand("conv", "activation(alpha * conv(x, w) + residual + bias)");
  add_job_flags(*gemm, Op::gemm, flags);
  add_job_flags(*conv, Op::conv, flags);
  for (CLI::App* job : {gemm, conv}) job->footer("Also takes --print, --check, --socket and --json.");

  std::int64_t limit = 20;
  std::string key;
  const CLI::App* status = app.add_subcommand("status", "Show how the daemon and its devices are");
  CLI::App* history = app.add_subcommand("history", "Show the jobs that ran last");
  history->add_option("-n,--limit", limit, "How many")->check(CLI::Range(0, 100'000))->capture_default_str();
  CLI::App* tunings = app.add_subcommand("tunings", "Show the stored choices")->require_subcommand(1);
  const CLI::App* list = tunings->add_subcommand("list", "One line for each choice");
  tunings->add_subcommand("show", "One choice, with every candidate")
      ->add_option("key", key, "A key, or its start")
      ->required();
  const CLI::App* kernels = app.add_subcommand("kernels", "List the kernel families");
  const CLI::App* stop = app.add_subcommand("stop", "Stop the daemon, if it is yours");

  try {
    app.parse(arguments_for_cli11(argc, argv));
    if (app.get_subcommands().empty()) return std::fputs(app.help().c_str(), stderr), kWrongUsage;
    if (*submit && paths.empty() == submit->get_subcommands().empty()) {
      throw CLI::ValidationError("submit takes either job files, or gemm or conv with flags");
    }
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? kAllDone : kWrongUsage;
  }
  if (*gemm || *conv) return submit_flags(common, options, *gemm ? Op::gemm : Op::conv, flags);
  if (*submit) return submit_files(common, options, paths);
  if (*status) return show_status(common);
  if (*history) return show_history(common, limit);
  if (*kernels) return show_kernels(common);
  if (*stop) return stop_daemon(common);
  return *list ? list_tunings(common) : show_tuning(common, key);
}

}  // namespace
}  // namespace fkq

int main(int argc, char** argv) try { return fkq::run(argc, argv); } catch (const std::exception& error) {
  std::fprintf(stderr, "fkq: %s\n", fkq::printable(error.what()).c_str());
  return fkq::as_error(error).code() == fkq::Code::no_daemon ? fkq::kNoDaemon : fkq::kSomeFailed;
}
