#include "daemon/devices/programs.h"

namespace fkq {
namespace {

constexpr std::size_t kKeptPrograms = 2048;

ProgramPtr make_program(const Recipe& recipe, const ChoicePtr& choice, const ChoiceCache& choices) {
  constexpr double kUsualShareOfFloor = 3;
  auto program = make_local<Program>();
  program->problem = recipe.problem();
  program->choice = choice;
  program->text = describe(choice->plan);
  program->estimate_us = program->cost_us =
      choice->searched() ? choice->time_us : kUsualShareOfFloor * choice->floor_us;
  program->choices = &choices;
  return program;
}

bool runs_same_code(const Program& program, const Plan& plan) {
  return program.text == describe(plan) && program.choice->plan.kernel.plugin == plan.kernel.plugin;
}

}  // namespace

Programs::Programs(DeviceContext& device) : device_(device), cache_(kKeptPrograms) {}

ProgramPtr Programs::find(const Recipe& recipe, Tune effort) {
  ChoiceCache& choices = *device_.choices;
  const ProgramPtr* known = cache_.find(recipe.problem());
  ProgramPtr program = known != nullptr && (*known)->choices == &choices ? *known : nullptr;
  if (!program || program->revision != choices.revision()) {
    const auto choice = choices.find(recipe.problem(), recipe.bytes);
    if (!choice) return nullptr;
    if (!program || (program->choice != choice && !runs_same_code(*program, choice->plan))) {
      program = cache_.put(recipe.problem(), make_program(recipe, choice, choices));
    }
    program->choice = choice;
    program->revision = choices.revision();
  }
  if (effort != Tune::off && !program->choice->satisfies(effort)) program.reset();
  return program;
}

ProgramPtr Programs::adopt(const Recipe& recipe, const ChoicePtr& choice) {
  ProgramPtr usual = find(recipe, Tune::off);
  return usual && usual->choice == choice ? usual : make_program(recipe, choice, *device_.choices);
}

}  // namespace fkq
