// What fkqd and a worker say to each other.
#pragma once

#include <variant>

#include "kernels/job/job.h"
#include "kernels/plan/choice.h"
#include "kernels/plan/result.h"

namespace fkq {

/// How many batches and transfers a worker's lanes run at a time.
inline constexpr int kLaneCount = 6;

/// fkqd numbers all that a worker holds, and its batches, and uses no number twice.
using Id = std::uint64_t;

/// A plan for launches to refer to. The worker builds it at its first use.
struct Define {
  Id program = 0;
  Problem problem;
  Plan plan;
};

/// Comes with the descriptor of a client's shared memory.
struct Share {
  Id region = 0;
};

/// Programs, values and regions that no job needs any more.
struct Release {
  std::vector<Id> ids;
};

/// Where one job's tensor comes from, or goes to.
struct Place {
  /// An `upload` is a held value that is known to be complete, so what is derived from it is kept.
  enum class Kind : std::uint8_t { nowhere, generated, not_a_number, literal, file, shared, computed, upload };

  Kind kind = Kind::nowhere;
  DType dtype = DType::fp32;
  std::array<std::uint8_t, 6> unused{};
  /// Of the value or the region, the place among the batch's literals or descriptors, or the seed.
  Id id = 0;
  std::int64_t offset = 0;
  std::int64_t elements = 0;

  [[nodiscard]] std::int64_t bytes() const { return elements * size_of(dtype); }
  [[nodiscard]] bool is_held() const { return kind == Kind::computed || kind == Kind::upload; }
  bool operator==(const Place&) const = default;
};

/// One run of a program. Where jobs are merged, an operand has several places: it is their values one after another,
/// which may leave its end unused.
struct Launch {
  Id program = 0;
  Scalars scalars;
  Sparse declared_sparse = Sparse::none;
  std::array<std::vector<Place>, kRoleCount> inputs{};
  std::vector<Place> outputs;
  /// The places of b have this many rows, and lie side by side.
  std::int64_t rows_of_b = 1;
};

/// It takes effect as a whole: after a failure, none of its outputs may be used.
struct Batch {
  enum class Way : std::uint8_t {
    /// On a thread of its own, which may wait for files and build plans.
    lane,
    /// At once, after earlier express batches, whose outputs it may therefore read.
    express,
    /// A lane times one merged launch, and proves that a NaN in one of its jobs does not reach another.
    rehearsal,
  };

  Id id = 0;
  Way way = Way::lane;
  std::vector<Launch> launches;
  std::vector<Literal> literals;
  std::size_t file_count = 0;
};

/// Copies a value from or to the one descriptor that comes with it.
struct Transfer {
  Id id = 0;
  Id value = 0;
  std::int64_t bytes = 0;
  bool is_upload = false;
};

struct LimitMemory {
  std::int64_t bytes = 0;
};

/// Asks whether another program is using the device.
struct Probe {
  int own_processes = 0;
};

/// Answers `Trying`: go ahead. A `SearchRequest` may come instead, and is served first.
struct Turn {};

/// Replaces the worker's plugins. It comes with the descriptor of a sealed copy of each.
struct UsePlugins {
  /// See `FamilyInfo::plugin`.
  std::vector<std::string> plugins;
};

using Instruction =
    std::variant<Define, Share, Release, Batch, Transfer, LimitMemory, Probe, SearchRequest, Turn, UsePlugins>;

/// A worker's first message.
struct Hello {
  std::string version;
  /// Why the device cannot be used.
  std::optional<Failure> failure;
  Environment environment;
  /// The built-in ones.
  std::vector<FamilyInfo> families;
  std::int64_t memory_bytes = 0;
  /// How many devices of this kind the host has.
  int devices = 0;
  int index = 0;
  std::string uuid;
};

/// Answers a `Batch` or a `Transfer`.
struct Ran {
  Id id = 0;
  /// One for each launch. An express batch is timed as a whole.
  std::vector<double> device_us;
  bool was_replayed = false;
  std::optional<Failure> failure;
  /// The failure came from building the plan, so another plan might do.
  bool plan_is_stale = false;
};

struct Probed {
  bool in_use = false;
};

/// See `Announce`. The worker waits for its turn.
struct Trying {
  std::string candidate;
  bool is_timed = false;
};

struct Searched {
  std::variant<Tuning, Failure> outcome;
};

/// A worker's last message, after a fault that ruins its process.
struct Broken {
  std::string reason;
};

/// Names a plugin before it is loaded, so that a crash can be blamed on it. Empty once all are.
struct Loading {
  std::string plugin;
};

/// What a plugin registers, from a worker that has loaded it and nothing else.
struct Vetted {
  struct Family {
    std::string device_kind;
    FamilyInfo info;
  };

  std::vector<Family> families;
  /// Why it cannot be used. Empty if it can.
  std::string refusal;
};

using Report = std::variant<Hello, Ran, Probed, Trying, Searched, Broken, Loading, Vetted>;

std::string encode(const Instruction& instruction);
std::string encode(const Report& report);
Instruction decode_instruction(std::string_view bytes);
Report decode_report(std::string_view bytes);

}  // namespace fkq
