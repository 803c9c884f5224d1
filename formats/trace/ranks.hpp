/// Describes a run's place in a distributed job.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "formats/trace/ids.hpp"

namespace optap::trace {

/// Describes a process group of torch.distributed.
struct ProcessGroup {
  std::string name;  ///< Torch gives it to all members. The default group is "0".
  std::string description;
  std::string backend_config;        ///< It looks like "cpu:gloo,cuda:nccl".
  std::vector<std::uint32_t> ranks;  ///< They are global ranks, in the group's own order.
  bool operator==(const ProcessGroup&) const = default;
};

/// No op has this id in a run with process groups, so that a node which lists them can.
inline constexpr OpId kGroupsId{2};

/// Returns how the files of a rank's exports begin.
inline std::string rank_stem(std::uint32_t rank) {
  return "rank-" + std::to_string(rank);
}

/// Says what was added to a host's time of day to put it on the job's timeline.
struct ClockCorrection {
  std::chrono::nanoseconds shift{};
  /// It may still be off by this much. It is absent if nothing ties the host's clock to the others.
  std::optional<std::chrono::nanoseconds> error;
};

}  // namespace optap::trace
