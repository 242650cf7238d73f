// What lets the warps of a block split into a producer, which fills a ring of stages in shared memory, and consumers.
#pragma once

#include "kernels/cuda/common/wgmma.cuh"

namespace fkq::cuda {

inline constexpr int kWarpgroupWarps = 4;
inline constexpr int kWarpgroupThreads = kWarpgroupWarps * kWarpLanes;
/// A block's last warpgroups consume what those before them produce.
inline constexpr int kConsumers = 2;
inline constexpr int kConsumerWarps = kConsumers * kWarpgroupWarps;
inline constexpr int kPipelineThreads = (1 + kConsumers) * kWarpgroupThreads;

/// The shuffle tells the compiler that the whole warp has the same value.
FKQ_DEVICE int warp_number() { return __shfl_sync(~0U, thread_number() / kWarpLanes, 0); }

/// True in one lane of the warp, all of which must call it. Unlike a test of the lane, it tells the compiler that one
/// thread runs what follows. That spares a loop over the lanes round each instruction of the copy engine.
FKQ_DEVICE bool is_elected() {
  unsigned is_chosen = 0;
  FKQ_HOPPER("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }" : "=r"(is_chosen));
  return is_chosen != 0;
}

/// An mbarrier in shared memory. A phase ends when all arrivals, and all expected bytes, have come.
struct Barrier {
  static constexpr int kBytes = 8;

  FKQ_DEVICE void initialise([[maybe_unused]] int arrivals) const {
    FKQ_HOPPER("mbarrier.init.shared.b64 [%0], %1;" ::"r"(address), "r"(arrivals) : "memory");
  }
  FKQ_DEVICE void arrive() const { FKQ_HOPPER("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(address) : "memory"); }
  FKQ_DEVICE void arrive_expecting([[maybe_unused]] int bytes) const {
    FKQ_HOPPER("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(address), "r"(bytes) : "memory");
  }
  /// A whole warp calls it, and arrives once in each block of a cluster of that size.
  FKQ_DEVICE void arrive_throughout(int cluster) const {
    const int rank = thread_number() % kWarpLanes;
    if (cluster == 1 && rank == 0) arrive();
    if (cluster == 1 || rank >= cluster) return;
    FKQ_HOPPER(
        "{ .reg .u32 there; mapa.shared::cluster.u32 there, %0, %1; mbarrier.arrive.shared::cluster.b64 _, [there]; "
        "}" ::"r"(address),
        "r"(rank) : "memory");
  }
  /// Arrives once this thread's `copy_async`s have landed.
  FKQ_DEVICE void arrive_after_copies() const {
    FKQ_HOPPER("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(address) : "memory");
  }
  /// Starts a copy that the phase waits for. The thread must not have arrived yet. All are multiples of 16.
  FKQ_DEVICE void start_bulk_copy([[maybe_unused]] unsigned to, [[maybe_unused]] const void* from,
                                  [[maybe_unused]] int bytes) const {
    FKQ_HOPPER(
        "mbarrier.expect_tx.relaxed.cta.shared.b64 [%3], %2;"
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(to),
        "l"(from), "r"(bytes), "r"(address) : "memory");
  }
  /// Waits for the end of the latest phase of that parity. A new barrier has just ended an odd one.
  FKQ_DEVICE void await_phase([[maybe_unused]] int parity) const {
    FKQ_HOPPER(
        "{ .reg .pred p; AGAIN: mbarrier.try_wait.parity.shared.b64 p, [%0], %1; @!p bra AGAIN; }" ::"r"(address),
        "r"(parity) : "memory");
  }

  unsigned address;
};

/// One warp's place in the ring. The barriers lie at the start of shared memory.
class Ring {
 public:
  static constexpr int kMostStages = 8;
  static constexpr int kBytes = 2 * kMostStages * Barrier::kBytes;

  /// All threads of the block call it, with the numbers of arrivals that make a stage full and empty.
  static FKQ_DEVICE void initialise(int arrivals_to_fill, int arrivals_to_empty) {
    // A warp's lanes would take turns for this, so each stage has a warp of its own.
    const int stage = warp_number();
    if (stage < kMostStages && is_elected()) {
      barrier(stage).initialise(arrivals_to_fill);
      barrier(kMostStages + stage).initialise(arrivals_to_empty);
      publish_tiles();
      FKQ_HOPPER("fence.mbarrier_init.release.cluster;" :: : "memory");
    }
    __syncthreads();
  }

  [[nodiscard]] FKQ_DEVICE int stage() const { return stage_; }
  [[nodiscard]] FKQ_DEVICE bool is_on_first_lap() const { return lap_ == 0; }
  [[nodiscard]] FKQ_DEVICE Barrier full() const { return barrier(stage_); }
  [[nodiscard]] FKQ_DEVICE Barrier empty() const { return barrier(kMostStages + stage_); }

  FKQ_DEVICE void await_full() const { full().await_phase(lap_ & 1); }
  FKQ_DEVICE void await_empty() const { empty().await_phase(~lap_ & 1); }

  FKQ_DEVICE void advance(int stages) {
    if (++stage_ < stages) return;
    stage_ = 0;
    ++lap_;
  }

  /// Passes over stages that another consumer takes.
  FKQ_DEVICE void skip(int count, int stages) {
    lap_ += (stage_ + count) / stages;
    stage_ = (stage_ + count) % stages;
  }

 private:
  static FKQ_DEVICE Barrier barrier(int number) { return {shared_address(shared_memory()) + number * Barrier::kBytes}; }

  int stage_ = 0;
  int lap_ = 0;
};

/// A meeting of some of a block's warps. `__syncthreads` has the number 0.
FKQ_DEVICE void meet(int number, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(number), "r"(threads) : "memory");
}
/// Counts towards a meeting without waiting for it.
FKQ_DEVICE void pass_by(int number, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(number), "r"(threads) : "memory");
}

/// A warpgroup hands registers to the others, or takes them.
template <int kCount>
FKQ_DEVICE void shrink_registers_to() {
  FKQ_HOPPER("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kCount));
}
template <int kCount>
FKQ_DEVICE void grow_registers_to() {
  FKQ_HOPPER("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kCount));
}

}  // namespace fkq::cuda
