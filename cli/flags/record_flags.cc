#include "cli/flags/command_line.h"

namespace fkq {

void add_record_commands(CommandLine& line) {
  auto& word = line.keep<std::string>();
  auto& history_limit = line.keep<std::int64_t>() = 20;
  CLI::App& group = *line.app.add_subcommand("tunings", "Show the stored choices")->require_subcommand(1);
  line.add(group, "list", "One line for each choice", [&] { return list_tunings(line.common); });
  line.add(group, "show", "One choice, with every candidate", [&] { return show_tuning(line.common, word); })
      ->add_option("key", word, "A key, or its start")
      ->required();
  line.add(line.app, "history", "Show the jobs that ran last", [&] { return show_history(line.common, history_limit); })
      ->add_option("-n,--limit", history_limit, "How many")
      ->check(CLI::Range(0, 100'000))
      ->capture_default_str();
}

}  // namespace fkq
