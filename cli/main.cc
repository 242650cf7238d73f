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

/// The commands and their flags. Parsing leaves the command that was named in `action`.
struct CommandLine {
  CLI::App* add(CLI::App& parent, const std::string& name, const std::string& help, std::function<int()> run) {
    return parent.add_subcommand(name, help)->callback([this, run = std::move(run)] { action = run; });
  }

  void add_submit();
  void add_job_commands();
  void add_tensor_commands();
  void add_tuning_commands();
  void add_daemon_commands();

  CLI::App app{"Runs GEMM and convolution jobs through fkqd, on plans that it has checked and tuned.", "fkq"};
  std::function<int()> action;
  CommonOptions common;
  SubmitOptions submit_options;
  TensorOptions tensor;
  JobFlags flags;
  std::vector<std::string> words;
  std::vector<std::int64_t> ids;
  std::string word;
  std::int64_t history_limit = 20;
  std::int64_t queue_limit = 1000;
  bool is_switched_on = false;
};

void CommandLine::add_submit() {
  CLI::App* submit =
      app.add_subcommand("submit", "Run the jobs in files, or one job given as flags")->require_subcommand(0, 1);
  submit->add_option("files", words, "JSON or JSON Lines; - is standard input")->type_name("FILE");
  CLI::Option* print = submit->add_flag("--print", submit_options.print, "Show each result");
  CLI::Option* check =
      submit->add_flag("--check", submit_options.check, "Compare each result with a float64 reference");
  submit
      ->add_flag("--detach", submit_options.detach, "Answer once the jobs are on disk; `fkq wait` gives their results")
      ->excludes(print, check);
  submit->footer("Also takes --socket and --json.");
  CLI::App* gemm = submit->add_subcommand("gemm", "activation(alpha * scale_a * scale_b * (a @ b) + beta * c + bias)");
  CLI::App* conv = submit->add_subcommand("conv", "activation(alpha * conv(x, w) + residual + bias)");
  add_job_flags(*gemm, Op::gemm, flags);
  add_job_flags(*conv, Op::conv, flags);
  for (CLI::App* job : {gemm, conv}) job->footer("Also takes --print, --check, --detach, --socket and --json.");
  submit->callback([this, gemm, conv] {
    if (words.empty() != (*gemm || *conv))
      throw CLI::ValidationError("submit takes either job files, or gemm or conv with flags");
    action = [this, op = *gemm ? Op::gemm : Op::conv] {
      return words.empty() ? submit_flags(common, submit_options, op, flags)
                           : submit_files(common, submit_options, words);
    };
  });
}

void CommandLine::add_job_commands() {
  CLI::App* wait = add(app, "wait", "Wait for detached jobs, and write their outputs",
                       [this] { return wait_for_jobs(common, ids, is_switched_on); });
  wait->add_flag("--remove", is_switched_on, "Then remove each result from the daemon's spool");
  CLI::App* cancel =
      add(app, "cancel", "Cancel jobs of yours that have not started", [this] { return cancel_jobs(common, ids); });
  for (CLI::App* command : {wait, cancel}) command->add_option("ids", ids, "Jobs' ids")->type_name("ID")->required();
  add(app, "queue", "Show the jobs that are waiting or running", [this] { return show_queue(common, queue_limit); })
      ->add_option("-n,--limit", queue_limit, "How many")
      ->check(CLI::Range(0, 100'000))
      ->capture_default_str();
  add(app, "history", "Show the jobs that ran last", [this] { return show_history(common, history_limit); })
      ->add_option("-n,--limit", history_limit, "How many")
      ->check(CLI::Range(0, 100'000))
      ->capture_default_str();
}

void CommandLine::add_tensor_commands() {
  CLI::App& group =
      *app.add_subcommand("tensor", "Keep tensors on a device, for jobs to name as @NAME")->require_subcommand(1);
  CLI::App* put = add(group, "put", "Upload a file", [this] { return put_tensor(common, tensor); });
  CLI::App* get = add(group, "get", "Write a tensor to a file", [this] { return get_tensor(common, tensor); });
  for (CLI::App* command : {put, get}) {
    command->add_option("name", tensor.name, "With or without its @")->required();
    command->add_option("file", tensor.file, ".npy or .safetensors")->type_name("FILE")->required();
  }
  put->add_option("--device", tensor.device, "Where to keep it. Default: the least loaded");
  put->add_option("--dtype", tensor.dtype, "Round it to this type");
  get->add_flag("--last-good", tensor.last_good, "If its last writer failed, take the value from before");
  add(group, "list", "List your tensors", [this] { return list_tensors(common); });
  add(group, "rm", "Remove tensors", [this] { return remove_tensors(common, words); })
      ->add_option("names", words, "With or without their @")
      ->required();
}

void CommandLine::add_tuning_commands() {
  CLI::App& group = *app.add_subcommand("tunings", "Show the stored choices")->require_subcommand(1);
  add(group, "list", "One line for each choice", [this] { return list_tunings(common); });
  add(group, "show", "One choice, with every candidate", [this] { return show_tuning(common, word); })
      ->add_option("key", word, "A key, or its start")
      ->required();
  add(app, "kernels", "List the kernel families", [this] { return show_kernels(common); });
}

void CommandLine::add_daemon_commands() {
  add(app, "status", "Show how the daemon and its devices are", [this] {
    return show_status(common, is_switched_on);
  })->add_flag("--prometheus", is_switched_on, "As metrics, in Prometheus's text format");
  add(app, "doctor", "Find what is wrong with this host, and say how to mend it",
      [this] { return run_doctor(common); });
  CLI::App& group =
      *app.add_subcommand("device", "Hand a device to other work, and take it back")->require_subcommand(1);
  for (const auto& [name, help] : {std::pair{"drain", "Finish its jobs, then free it; new jobs go elsewhere or wait"},
                                   std::pair{"resume", "Let it take jobs again"}}) {
    add(group, name, help, [this, name = name] { return manage_device(common, name, word); })
        ->add_option("device", word, "Such as cuda:0")
        ->required();
  }
  add(app, "stop", "Stop the daemon, if it is yours", [this] { return stop_daemon(common); });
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
  line.add_submit();
  line.add_job_commands();
  line.add_tensor_commands();
  line.add_tuning_commands();
  line.add_daemon_commands();
  try {
    app.parse(arguments_for_cli11(argc, argv));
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
