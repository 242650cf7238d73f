#include "cli/fkq/commands/job_flags.h"

#include <algorithm>

#include "cli/fkq/flags/command_line.h"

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

void add_submit(CommandLine& line) {
  auto& words = line.keep<std::vector<std::string>>();
  auto& submit_options = line.keep<SubmitOptions>();
  auto& flags = line.keep<JobFlags>();
  CLI::App* submit =
      line.app.add_subcommand("submit", "Run the jobs in files, or one job given as flags")->require_subcommand(0, 1);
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
  submit->callback([&, gemm, conv] {
    if (words.empty() != (*gemm || *conv))
      throw CLI::ValidationError("submit takes either job files, or gemm or conv with flags");
    line.action = [&, op = *gemm ? Op::gemm : Op::conv] {
      return words.empty() ? submit_flags(line.common, submit_options, op, flags)
                           : submit_files(line.common, submit_options, words);
    };
  });
}

void add_queue_commands(CommandLine& line) {
  auto& ids = line.keep<std::vector<std::int64_t>>();
  auto& removes = line.keep<bool>();
  auto& queue_limit = line.keep<std::int64_t>() = 1000;
  CLI::App* wait = line.add(line.app, "wait", "Wait for detached jobs, and write their outputs",
                            [&] { return wait_for_jobs(line.common, ids, removes); });
  wait->add_flag("--remove", removes, "Then remove each result from the daemon's spool");
  line.add(line.app, "results", "List the results of your detached jobs that the daemon keeps",
           [&] { return list_results(line.common); });
  CLI::App* cancel = line.add(line.app, "cancel", "Cancel jobs of yours that have not started",
                              [&] { return cancel_jobs(line.common, ids); });
  for (CLI::App* command : {wait, cancel}) command->add_option("ids", ids, "Jobs' ids")->type_name("ID")->required();
  line.add(line.app, "queue", "Show the jobs that are waiting or running",
           [&] { return show_queue(line.common, queue_limit); })
      ->add_option("-n,--limit", queue_limit, "How many")
      ->check(CLI::Range(0, 100'000))
      ->capture_default_str();
}

void add_tensor_commands(CommandLine& line) {
  auto& tensor = line.keep<TensorOptions>();
  auto& words = line.keep<std::vector<std::string>>();
  CLI::App& group =
      *line.app.add_subcommand("tensor", "Keep tensors on a device, for jobs to name as @NAME")->require_subcommand(1);
  CLI::App* put = line.add(group, "put", "Upload a file", [&] { return put_tensor(line.common, tensor); });
  CLI::App* get = line.add(group, "get", "Write a tensor to a file", [&] { return get_tensor(line.common, tensor); });
  for (CLI::App* command : {put, get}) {
    command->add_option("name", tensor.name, "With or without its @")->required();
    command->add_option("file", tensor.file, ".npy or .safetensors")->type_name("FILE")->required();
  }
  put->add_option("--device", tensor.device, "Where to keep it. Default: the least loaded");
  put->add_option("--dtype", tensor.dtype, "Round it to this type");
  get->add_flag("--last-good", tensor.last_good, "If its last writer failed, take the value from before");
  line.add(group, "list", "List your tensors", [&] { return list_tensors(line.common); });
  line.add(group, "rm", "Remove tensors", [&] { return remove_tensors(line.common, words); })
      ->add_option("names", words, "With or without their @")
      ->required();
}

}  // namespace

void add_job_commands(CommandLine& line) {
  add_submit(line);
  add_queue_commands(line);
  add_tensor_commands(line);
}

}  // namespace fkq
