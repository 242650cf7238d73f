#include "daemon/scheduling/admission.h"

#include <algorithm>

#include "daemon/protocol/worker_messages.h"

namespace fkq {
namespace {

/// One runs while the next is enqueued.
constexpr int kDepth = 2;
constexpr double kMostHeavyUs = 1500;
/// A user whose files are slow leaves the others some lanes.
constexpr int kLanesPerUser = kLaneCount - 2;

}  // namespace

Admission judge(const Demand& demand, const Load& load, std::int64_t free_bytes) {
  if (demand.bytes > std::max<std::int64_t>(free_bytes, 0)) return Admission::starve;
  if (load.tickets > 0 && (demand.runs_alone || demand.bytes > std::max<std::int64_t>(free_bytes - load.bytes, 0)))
    return Admission::block;
  if (demand.is_heavy() && load.heavy_jobs >= kDepth && load.heavy_us >= kMostHeavyUs) return Admission::yield;
  if (demand.is_express) {
    // Full batches of tiny jobs take the host longer than the device, so more of them keep both processes busy.
    const int depth = demand.has_backlog && load.light_us < kBatchUs ? 2 * kDepth : kDepth;
    return demand.is_heavy() || demand.joins_light_jobs || load.light_express_batches < depth ? Admission::go
                                                                                              : Admission::yield;
  }
  const auto own = load.lanes_by_user.find(demand.uid);
  const bool has_lane = load.lanes < kLaneCount && (own == load.lanes_by_user.end() || own->second < kLanesPerUser);
  return has_lane ? Admission::go : Admission::yield;
}

}  // namespace fkq
