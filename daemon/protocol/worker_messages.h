// What fkqd and a worker say to each other over their private socket.
#pragma once

#include <variant>

#include "kernels/plan/choice.h"
#include "kernels/plan/result.h"
#include "kernels/problem/job.h"

namespace fkq {

/// The descriptor on which a worker finds its socket.
inline constexpr int kWorkerSocket = 3;

struct Run {
  std::int64_t id = 0;
  Work work;
  Plan plan;
  /// How many of the descriptors that come with the batch are this job's, in order.
  std::size_t file_count = 0;
};

struct Batch {
  std::vector<Run> runs;
};

/// Asks whether another program is using the device.
struct Probe {
  int own_processes = 0;
};

/// Answers `Trying`: go ahead. A `SearchRequest` may come instead, and is served first.
struct Turn {};

using Instruction = std::variant<Batch, Probe, SearchRequest, Turn>;

/// A worker's first message.
struct Hello {
  std::string version;
  /// Why the device cannot be used.
  std::optional<Failure> failure;
  Environment environment;
  std::vector<FamilyInfo> families;
  std::int64_t memory_bytes = 0;
  /// How many devices of this kind the host has.
  int devices = 0;
};

struct Ran {
  std::int64_t id = 0;
  double device_us = 0;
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

using Report = std::variant<Hello, Ran, Probed, Trying, Searched, Broken>;

/// A frame is its length, then the message.
std::string frame(const Instruction& instruction);
std::string frame(const Report& report);
/// Takes the first frame off `bytes`, if it is whole.
std::optional<Instruction> take_instruction(std::string& bytes);
std::optional<Report> take_report(std::string& bytes);

}  // namespace fkq
