// The bytes of its client's memory that one job reads and writes. client_memory.h gives the rule for their order.
#pragma once

#include "daemon/jobs/recipe.h"

namespace fkq {

class Footprint final : public LocallyShared<Footprint>, public Recycled<Footprint> {
 public:
  /// Enters the ranges of a ticket that has its recipe and its files. `end` must be called before either is gone.
  Footprint(Ticket& ticket, ClientMemories& memories);

  /// Whether no earlier job is in the way. If one is, the ticket is woken once that has ended. Fails with
  /// `Code::lost_input` if the ticket would read what a failed job was to write.
  bool is_clear();
  /// For when the ticket is finished. `why_unwritten` is empty if it is done.
  void end(const std::string& why_unwritten);

 private:
  struct Use {
    ClientMemoryPtr memory;
    const File* file = nullptr;
    ByteRange range;
    /// None for an output.
    std::optional<int> role;
    OpenRanges::Handle handle;

    [[nodiscard]] OpenRanges& open_ranges() const { return role ? memory->reads : memory->writes; }
  };

  void add(const Place& place, std::optional<int> role, ClientMemories& memories);

  Ticket& ticket_;
  boost::container::small_vector<Use, 2> uses_;
  std::vector<LocalPtr<Waiter>> waiters_;
  bool is_clear_ = false;
};

}  // namespace fkq
