// Finding device memory for a launch's places, and filling it.
#pragma once

#include "daemon/worker/holdings.h"
#include "daemon/worker/staging.h"

namespace fkq {

/// A launch as pointers. It owns no memory, so it is good for whenever the same addresses hold its operands.
struct BoundLaunch {
  std::shared_ptr<HeldProgram> program;
  Arguments arguments;
  std::vector<void*> outputs;
  /// Those that bring merged jobs' operands together, and that hand their outputs out.
  std::vector<Copy> gathers;
  std::vector<Copy> scatters;

  /// Neither allocates nor waits, so it can be recorded.
  void enqueue(Stream& stream) const;
  /// Follows `enqueue`. See `require_sums_fit`.
  void confirm(Stream& stream) const;
};

/// What the threads of a serving worker have in common.
struct ServingContext {
  explicit ServingContext(Device& opened) : device(opened), holdings(opened), staging(opened) {}

  Device& device;
  Holdings holdings;
  Staging staging;
};

/// The memory of launches that run one after another on one stream. It must live until they have ended.
class Binder {
 public:
  struct Output {
    Place place;
    Block memory;
  };

  Binder(ServingContext& context, Stream& stream) : context_(context), stream_(stream) {}

  /// Builds the plan if need be. A failure here is the plan's.
  std::shared_ptr<HeldProgram> built_program(Id id);
  /// Loads the inputs, or enqueues that, and prepares the constant ones.
  BoundLaunch bind(const Launch& launch, const std::vector<Literal>& literals = {}, const Files& files = {});
  /// Of the launches so far, in order.
  [[nodiscard]] const std::vector<Output>& outputs() const { return outputs_; }
  /// Enqueues the copies of outputs to shared memory.
  void send_shared_outputs();

 private:
  struct Sources {
    const std::vector<Literal>& literals;
    const Files& files;
  };

  std::byte* keep(Block block);
  std::byte* take(std::int64_t bytes) { return keep(context_.holdings.blocks().take(bytes)); }
  Block made_once(std::span<const Place> places, Id purpose, const std::function<Block()>& make);
  Block converted(const std::byte* from, const Place& place, DType dtype);
  std::byte* load(const Place& place, const Problem& problem, int role, const Sources& sources);
  std::vector<Copy> copies_into(std::byte* whole, const Launch& launch, const Problem& problem, int role,
                                const Sources& sources);
  void bind_constant(const Launch& launch, int role, const Sources& sources, BoundLaunch& bound);
  void bind_outputs(const Launch& launch, std::byte* scratch, BoundLaunch& bound);
  void check_sparsity(const Launch& launch, const BoundLaunch& bound);
  void prepare(const Launch& launch, BoundLaunch& bound);

  ServingContext& context_;
  Stream& stream_;
  std::vector<Block> kept_;
  std::vector<Output> outputs_;
  /// Each launch's workspace and gathered operands. It only grows.
  std::byte* scratch_ = nullptr;
  std::int64_t scratch_bytes_ = -1;
};

}  // namespace fkq
