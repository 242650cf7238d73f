// Times finding a problem's built plan, against hashing the same fields with XXH64's streaming interface. Reads job
// lines, and writes one line of JSON. Its argument is a folder for a tuning store.
#include <xxhash.h>

#include <atomic>
#include <iostream>

#include "daemon/devices/programs.h"

namespace {

std::atomic<std::int64_t> allocations = 0;

}  // namespace

void* operator new(std::size_t bytes) {
  allocations.fetch_add(1, std::memory_order_relaxed);
  if (void* const memory = std::malloc(std::max<std::size_t>(bytes, 1))) return memory;
  throw std::bad_alloc();
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, std::size_t /*bytes*/) noexcept { std::free(memory); }

namespace fkq {
namespace {

std::uint64_t streamed_hash(const Problem& problem) {
  XXH64_state_t* const state = XXH64_createState();
  XXH64_reset(state, 0);
  const auto add = [&](const auto&... fields) { (XXH64_update(state, &fields, sizeof fields), ...); };
  const auto add_all = [&](const auto& list) { XXH64_update(state, list.data(), list.size() * sizeof list[0]); };
  const auto add_operand = [&](const Operand& operand) {
    add(operand.dtype, operand.order, operand.transposed, operand.alignment, operand.constant);
    add_all(operand.shape);
    add_all(operand.strides);
  };
  for (const auto& input : problem.inputs) {
    add(input.has_value());
    if (input) add_operand(*input);
  }
  add_operand(problem.out);
  add(problem.op, problem.activation, problem.scaled, problem.stride, problem.dilation, problem.padding, problem.groups,
      problem.sparse, problem.allow_tf32, problem.deterministic, problem.workspace_limit.value_or(-1));
  add_all(problem.split);
  add_all(problem.family);
  const std::uint64_t hash = XXH64_digest(state);
  XXH64_freeState(state);
  return hash;
}

/// The best of several passes over all the recipes.
template <class Find>
double nanoseconds(const std::vector<Recipe>& recipes, const Find& find) {
  double best = 1e9;
  for (int pass = 0; pass < 200; ++pass) {
    const auto start = Clock::now();
    for (const Recipe& recipe : recipes) {
      if (!find(recipe)) fail(Code::internal, "{} was not found", recipe.key);
    }
    best = std::min(best, std::chrono::duration<double, std::nano>(Clock::now() - start).count());
  }
  return best / static_cast<double>(recipes.size());
}

void run(const char* folder) {
  TuningStore store(folder);
  EventLoop loop;
  ChoiceCache choices(loop, store, {}, {});
  const Config config;
  DeviceContext device{.loop = loop, .config = config, .choices = &choices};
  Programs programs(device);
  std::vector<Recipe> recipes;
  for (std::string line; std::getline(std::cin, line);) {
    const Recipe& recipe = recipes.emplace_back(parse_json(line), Recipe::Scope{});
    choices.put(recipe.problem(), recipe.job.line, {});
  }
  std::unordered_map<std::uint64_t, ProgramPtr> by_hash;
  for (const Recipe& recipe : recipes) by_hash[streamed_hash(recipe.problem())] = programs.find(recipe, Tune::off);

  const std::int64_t before = allocations;
  const double ours = nanoseconds(recipes, [&](const Recipe& recipe) { return programs.find(recipe, Tune::off); });
  const std::int64_t made = allocations - before;
  const double streamed =
      nanoseconds(recipes, [&](const Recipe& recipe) { return by_hash.at(streamed_hash(recipe.problem())); });
  std::cout << to_text(json::object{{"ns", ours}, {"streamed_ns", streamed}, {"allocations", made}}) << '\n';
}

}  // namespace
}  // namespace fkq

int main(int argc, char** argv) try {
  if (argc != 2) throw std::invalid_argument("it takes a folder");
  fkq::run(argv[1]);
} catch (const std::exception& error) {
  std::cerr << "fkq-time-lookups: " << error.what() << '\n';
  return 1;
}
