#include "daemon/jobs/bound_job.h"

#include <algorithm>

#include "daemon/protocol/binary.h"

namespace fkq {
namespace {

/// Such a recipe is large, or keeps a client's memory alive.
bool is_private(const Recipe& recipe) {
  const auto is_literal = [](const Recipe::Tensor& input) { return input.place.kind == Place::Kind::literal; };
  return !recipe.regions.empty() || std::ranges::any_of(recipe.inputs, is_literal);
}

std::string identity_of(const Recipe& recipe) {
  std::string bytes;
  binary::write(recipe.job, bytes);
  for (const Recipe::Tensor& input : recipe.inputs)
    binary::write(input.form ? TensorForm(*input.form) : TensorForm{}, bytes);
  return bytes;
}

}  // namespace

BoundJob::BoundJob(const json::value& job, const Recipe::Scope& scope, RecipeBook& book) {
  const auto made = make_local<Recipe>(job, scope);
  Work& work = made->job.work;
  for (int role = 0; role < kRoleCount; ++role) {
    if (auto* resident = std::get_if<Resident>(&work.sources[role]))
      reads[role] = scope.find_name(std::exchange(resident->name, {}));
  }
  writes.resize(made->outputs.size());
  for (Destination& destination : work.destinations) {
    auto* const resident = std::get_if<Resident>(&destination);
    written_names.push_back(resident != nullptr ? std::exchange(resident->name, {}) : "");
  }
  recipe = made;
  if (is_private(*made)) return;
  const std::string identity = identity_of(*made);
  const RecipePtr* const known = book.find(identity);
  recipe = known != nullptr ? *known : book.put(identity, made);
}

bool BoundJob::is_current() const {
  for (int role = 0; role < kRoleCount; ++role) {
    if (!reads[role]) continue;
    const ValuePtr& now = reads[role]->latest;
    const FormPtr& then = recipe->inputs[role].form;
    if (!now || now->stage == Value::Stage::spoilt || (now->form != then && *now->form != *then)) return false;
  }
  return std::ranges::none_of(recipe->regions, &Region::is_withdrawn);
}

}  // namespace fkq
