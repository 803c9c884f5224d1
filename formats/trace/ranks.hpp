/// A run's place in a distributed job.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "formats/trace/ids.hpp"

namespace optap::trace {

/// A process group of torch.distributed.
struct ProcessGroup {
  std::string name;  ///< Torch's: the same on all members. The default group is "0".
  std::string description;
  std::string backend_config;        ///< As in "cpu:gloo,cuda:nccl".
  std::vector<std::uint32_t> ranks;  ///< Global ranks, in the order of the group's own.
  bool operator==(const ProcessGroup&) const = default;
};

/// No op has this id in a run with process groups, so that a node which lists them can.
inline constexpr OpId kGroupsId{2};

/// How the files of a rank's exports begin.
inline std::string rank_stem(std::uint32_t rank) {
  return "rank-" + std::to_string(rank);
}

/// What was added to a host's time of day to put it on the job's timeline.
struct ClockCorrection {
  std::chrono::nanoseconds shift{};
  /// How far off it may still be. Absent if nothing ties the host's clock to the others.
  std::optional<std::chrono::nanoseconds> error;
};

}  // namespace optap::trace
