#include "cli/sdk/c/context.h"

#include <dlfcn.h>

#include <algorithm>
#include <map>

#include "cli/sdk/c/modules/module.h"
#include "daemon/system/device_name.h"
#include "daemon/system/plugin_file.h"
#include "kernels/engine/lookup.h"
#include "kernels/engine/outcome.h"
#include "kernels/problem/key.h"
#include "kernels/tune/search.h"

namespace fkq {
namespace {

std::unique_ptr<Device> open_device(std::string_view text) {
  const DeviceName name = DeviceName::parse(text);
  if (!name.uuid.empty()) fail(Code::invalid_job, "device is {}, but in a process a GPU goes by its number", text);
  Dl_info library{};
  dladdr(reinterpret_cast<void*>(&open_device), &library);
  const auto path = std::filesystem::path(library.dli_fname).parent_path() / "fkq" / (name.kind + ".so");
  if (!std::filesystem::exists(path))
    fail(Code::not_found, "cannot use {}: there is no {}. Was fkq built without CUDA?", text, path.string());
  void* const module = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* const entry = module != nullptr ? dlsym(module, "fkq_open_device") : nullptr;
  if (entry == nullptr) fail(Code::not_found, "cannot use {}: {}", text, dlerror());
  std::unique_ptr<Device> device;
  reinterpret_cast<decltype(&fkq_open_device)>(entry)(std::max(name.index, 0), device);
  return device;
}

/// What the records of one problem come to on one device.
struct Selection {
  std::vector<ChoicePtr> choices;
  std::vector<Candidate> bans;
  /// About one that is of no use here.
  std::string objection;
  bool has_lapsed = false;
};

Selection select(const std::vector<Record>& records, const Device& device) {
  Selection selection;
  for (const Record& record : records) {
    Choice choice = record.tuning.choice;
    const std::string key = key_of(record.problem);
    if (record.environment != device.environment()) {
      if (!choice.is_tuned()) continue;
      selection.objection = fmt::format("the choice for {} is not used: it is for {}, but this process has {}", key,
                                        describe(record.environment), describe(device.environment()));
      continue;
    }
    std::ranges::copy(record.bans, std::back_inserter(selection.bans));
    if (!choice.is_tuned() || !choice.may_serve(record.problem)) continue;
    if (choice.is_rejected) {
      selection.objection = fmt::format("the choice for {} is not used: {}", key, choice.why_unused);
      continue;
    }
    if (!choice.is_current(device.registry().families())) {
      const std::string& plugin = choice.plan.kernel.plugin;
      selection.has_lapsed = true;
      selection.objection = fmt::format("the choice for {} is not used: it needs {}", key,
                                        plugin.empty() ? "another version of fkq" : "the plugin " + plugin);
      continue;
    }
    // Each is checked here, whichever check it has passed before, and compiled code is taken from no file.
    choice.is_checked = false;
    choice.plan.kernel.compiled.clear();
    choice.is_outdated =
        choice.is_incomplete || choice.has_missed_a_plugin(record.problem, device.registry().families());
    selection.choices.push_back(std::make_shared<const Choice>(std::move(choice)));
  }
  return selection;
}

}  // namespace

Context::Context(std::string_view device_name) : device_(open_device(device_name)) {
  device_.while_current([&] {
    builder_ = device_.make_stream();
    launcher_ = device_.make_stream();
    launcher_->borrow(nullptr);
  });
}

void Context::change_choices(const std::function<void(Choices&)>& change) {
  const std::scoped_lock lock(building_);
  change(choices_);
}

void Context::load_plugin(const std::filesystem::path& path) try {
  static std::mutex mutex;
  static auto& loaded = *new std::map<std::string, PluginFile>;
  const std::scoped_lock lock(building_, mutex);
  const PluginFile read = PluginFile::read(path);
  const PluginFile& file = loaded.try_emplace(read.stamp, read).first->second;
  std::vector<DeclaredFamily> families = plugin_families_;
  if (std::ranges::any_of(families, [&](const DeclaredFamily& family) { return family.info.plugin == file.stamp; }))
    return;
  std::ranges::move(fkq::load_plugin(file.loadable_path(), file.stamp), std::back_inserter(families));
  device_.use(families);
  plugin_families_ = std::move(families);
} catch (const Error& error) {
  fail(Code::bad_file, "cannot use {}: {}", path.string(), error.what());
}

Context::Built Context::choose(const Job& job, const std::optional<Record>& given) {
  const Problem& problem = job.work.problem;
  const Choices::Found found = given ? Choices::Found{{*given}} : choices_.find(problem);
  Selection stored = select(found.records, device_);
  const Tune effort = effort_for(job);
  Built built;
  if (!found.trouble.empty()) built.notes.push_back(found.trouble);
  if (stored.choices.empty() && effort == Tune::off && !stored.objection.empty())
    built.notes.push_back(stored.objection);

  const auto known = [&](const Problem& wanted) {
    return given || wanted == problem ? stored.choices : select(choices_.find(wanted).records, device_).choices;
  };
  Tuning answer;
  // If a plan fails the check, the answer is the rule's pick. That will do once no other choice is left.
  do {
    auto [request, unchecked] = next_attempt(problem, effort, known);
    request.banned = stored.bans;
    answer = search(device_, *builder_, request);
    if (!unchecked) break;
    const std::string why = why_hint_failed(answer);
    if (why.empty()) {
      built.choice = *unchecked;
      mark_checked(built.choice, answer);
      built.source = origin_of(built.choice, false);
      return built;
    }
    const std::string failed = describe(unchecked->plan);
    std::erase_if(stored.choices, [&](const ChoicePtr& choice) { return describe(choice->plan) == failed; });
    built.notes.push_back(fmt::format("{} is not used: {}", failed, why));
  } while (!stored.choices.empty() || effort != Tune::off);

  built.choice = answer.choice;
  built.source = origin_of(built.choice, true);
  if (!built.choice.searched()) return built;
  // A daemon that has a plugin which this process lacks knows better.
  const std::string trouble =
      answer.is_temporary ? "the choice is not stored: the device was short of memory"
                          : choices_.keep({problem, job.line, device_.environment(), answer}, !stored.has_lapsed);
  if (!trouble.empty()) built.notes.push_back(trouble);
  return built;
}

Context::Built Context::build(const Job& job, const std::optional<Record>& given) {
  const std::scoped_lock lock(building_);
  Built built;
  device_.while_current([&] {
    try {
      built = choose(job, given);
      built.kernel = std::make_unique<BuiltPlan>(device_, *builder_, job.work.problem, built.choice.plan);
    } catch (const Error& error) {
      if (error.code() != Code::device_fault) builder_->release_memory();
      throw;
    }
    builder_->release_memory();
  });
  return built;
}

void Context::on_stream(void* native_stream, const std::function<void(Stream&)>& action) {
  // A CPU's stream holds nothing, and its launches take long.
  if (device_.traits().compute_capability == 0) return action(*launcher_);
  const auto enqueue = [&] {
    launcher_->borrow(native_stream);
    action(*launcher_);
  };
  const std::scoped_lock lock(launching_);
  device_.while_current(std::cref(enqueue));
}

}  // namespace fkq
