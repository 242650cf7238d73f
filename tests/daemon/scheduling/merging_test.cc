// Merging, from tickets to results, without a daemon: so it runs whether or not it would pay on this device.
#include <gmock/gmock.h>

#include "daemon/devices/batch_writer.h"
#include "daemon/worker/binding.h"
#include "kernels/cpu/cpu_device.h"
#include "kernels/tune/search.h"
#include "tests/support/jobs.h"

namespace fkq::test {
namespace {

using Kind = Group::Kind;
using testing::ElementsAre;

class Merging : public testing::Test {
 protected:
  void put(const std::string& text, const Dims& shape) {
    NamePtr name;
    const ValuePtr value = tensors_.write(0, text, name, shared_form({DType::fp32, shape, true}), {1 << 30, 99});
    const Block memory = context_.holdings.blocks().take(value->bytes);
    for (std::int64_t i = 0; i < product(shape); ++i)
      store(DType::fp32, memory.get(), i, static_cast<double>(scramble(value->copies.id() * 999 + i) % 5) - 2);
    context_.holdings.hold(value->copies.id(), memory);
  }

  LocalPtr<const Recipe> recipe_of(const json::value& job) {
    return make_local<const Recipe>(job,
                                    Recipe::Scope{[&](const std::string& name) { return tensors_.find(0, name); }});
  }

  ProgramPtr program_for(const Recipe& recipe) {
    ProgramPtr& program = programs_[recipe.bytes];
    if (program) return program;
    program = make_local<Program>();
    program->choice = std::make_shared<Choice>(search(*device_, *stream_, {recipe.problem()}, {}).choice);
    context_.holdings.define({program->definitions.id(), recipe.problem(), program->choice->plan});
    return program;
  }

  /// `text` is as for `job_of`.
  void add(std::string text, int depth = 0) {
    std::ranges::replace(text, '\'', '"');
    Ticket& ticket = *tickets_.emplace_back(make_local<Ticket>());
    ticket.recipe = recipe_of(parse_json('{' + text + '}'));
    ticket.program = program_for(*ticket.recipe);
    ticket.depth = depth;
    for (int role = 0; role < kRoleCount; ++role) {
      const auto* resident = std::get_if<Resident>(&ticket.recipe->job.work.sources[role]);
      if (resident != nullptr) ticket.inputs[role] = tensors_.find(0, resident->name)->latest;
    }
  }

  /// The bytes of each output.
  std::vector<std::string> run(const Batch& batch) {
    Binder binder(context_, *stream_);
    for (const Launch& launch : batch.launches) last_ = binder.bind(launch), last_.enqueue(*stream_);
    std::vector<std::string> outputs;
    for (const auto& [place, memory] : binder.outputs())
      outputs.emplace_back(reinterpret_cast<char*>(memory.get()), place.elements * size_of(place.dtype));
    return outputs;
  }

  void expect_one_launch(Kind kind, int count) {
    const std::vector<Group> groups = group_jobs(tickets_);
    ASSERT_EQ(groups.size(), 1);
    ASSERT_EQ(groups[0].kind, kind);
    const auto merged = recipe_of(merged_job(groups[0], count));
    EXPECT_EQ(error_of([&] { rehearsal_for(groups[0], count, merged->problem()); }), "");
    BatchWriter together;
    BatchWriter apart;
    together.add(groups[0], groups[0].jobs, *program_for(*merged));
    for (const TicketPtr& ticket : tickets_) apart.add(*ticket);
    EXPECT_EQ(run(apart.batch), run(together.batch));
    tickets_.clear();
  }

  std::vector<std::size_t> group_sizes() {
    std::vector<std::size_t> sizes;
    for (const Group& group : group_jobs(tickets_)) sizes.push_back(group.jobs.size());
    return sizes;
  }

  std::unique_ptr<Device> device_ = cpu::open_device();
  std::unique_ptr<Stream> stream_ = device_->make_stream();
  ServingContext context_{*device_};
  Tensors tensors_;
  std::map<std::string, ProgramPtr> programs_;
  std::vector<TicketPtr> tickets_;
  BoundLaunch last_;
};

TEST_F(Merging, StacksOfEverySpellingGiveWhatTheirJobsDo) {
  const std::vector<std::tuple<Dims, Dims, std::string>> spellings = {
      {{3, 5}, {5, 4}, ""},
      {{5, 3}, {4, 5}, ",'trans_a':true,'trans_b':true"},
      {{5}, {5, 4}, ",'trans_a':true"},
      {{2, 3, 5}, {5, 4}, ",'bias':'@bias{0}','beta':0"},
      {{3, 5}, {2, 5, 4}, ",'c':'@bias{0}','beta':-2"},
      {{3, 5}, {5, 4}, ",'scale_b':'@bias0','activation':'relux','clip':3,'dtype':'fp16'"}};
  for (const auto& [a, b, rest] : spellings) {
    for (const bool shares_b : {false, true}) {
      for (int job = 0; job < 3; ++job) {
        put(fmt::format("a{}", job), a), put(fmt::format("b{}", job), b), put(fmt::format("bias{}", job), {4});
        add(fmt::format(fmt::runtime("'op':'gemm','a':'@a{0}','b':'@b{1}'" + rest), job, shares_b ? 0 : job));
      }
      expect_one_launch(Kind::stack, 4);
    }
  }
}

TEST_F(Merging, ProductsThatShareAnInputAreJoinedOnce) {
  for (const bool transposed : {false, true}) {
    put("x", {2, 6});
    std::set<const void*> joined;
    for (const int n : {8, 3, 2})
      put(fmt::format("w{}", n), transposed ? Dims{n, 6} : Dims{6, n}), put(fmt::format("bias{}", n), {n});
    for (int round = 0; round < 2; ++round) {
      for (const int n : {8, 3, 2})
        add(fmt::format("'op':'gemm','a':'@x','b':'@w{0}','bias':'@bias{0}','trans_b':{1}", n, transposed));
      expect_one_launch(Kind::wide, 3);
      // Were the joined weights made afresh, this would take their place.
      joined.insert(last_.arguments.inputs[kB]);
      put(fmt::format("filler{}", round), {13, 6});
    }
    EXPECT_EQ(joined.size(), 1);
  }
}

TEST_F(Merging, AResidentWeightIsRearrangedOnce) {
  put("x", {64, 64}), put("w", {64, 64});
  add("'op':'gemm','a':'@x','b':'@w','dtype':'fp16'");
  BatchWriter writer;
  writer.add(*tickets_[0]);
  const auto first = run(writer.batch);
  ASSERT_GT(last_.program->plan->prepared_bytes(), 0);
  stream_->set_bytes(const_cast<void*>(last_.arguments.inputs[kB]), 0, 64 * 64 * 2);
  EXPECT_EQ(run(writer.batch), first);
}

TEST_F(Merging, JobsStayApartUnlessNothingButTheirValuesDiffers) {
  put("x", {1, 2, 4}), put("w", {2, 2, 1}), put("v", {2, 2, 1});
  const std::string conv = "'op':'conv','x':'@x','w':";
  add(conv + "'@w'", 1);
  for (const char* rest : {"'@w'", "'@v'", "'@w'", "'@w','alpha':2", "'@w','alpha':3", "'@w','deterministic':true",
                           "'@w','deterministic':true"})
    add(conv + rest);
  EXPECT_THAT(group_sizes(), ElementsAre(2, 1, 1, 1, 1, 1, 1));
  EXPECT_EQ(group_jobs(tickets_).back().jobs[0], tickets_[0].get());
}

}  // namespace
}  // namespace fkq::test
