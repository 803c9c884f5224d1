/// Sorts the processes of one run into ranks.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <map>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "formats/capture/journal.hpp"

namespace optap::tools {

/// Holds one life of a rank.
struct RankProcesses {
  std::set<std::uint32_t> processes;  ///< These are its own and its workers.
  bool has_torch_rank = false;
  bool died = false;
};

/// These ranks of one run were started together.
struct RankGroup {
  std::string launch;
  std::uint32_t world_size = 0;
  std::uint32_t restarts = 0;
  std::chrono::nanoseconds start{};  ///< It counts from 1970, by its host's clock.
  std::map<std::uint32_t, RankProcesses> ranks;
  /// Maps the number of each torchrun's process to the rank of its first worker.
  std::map<std::uint32_t, std::uint32_t> first_ranks;
};

/// Returns the oldest first, and none for a run that is not distributed. They hold no launcher.
std::vector<RankGroup> rank_groups_of(const capture::Journal& journal);

/// Sorts numbered members, such as processes or runs, into the groups that TCP connections tie
/// together. The hashes of a connection's two ends differ in the lowest bit.
class ConnectedGroups {
 public:
  void add(std::size_t member, std::span<const std::uint64_t> connections) {
    for (const std::uint64_t connection : connections) {
      holders_[connection] = member;
      if (const auto other = holders_.find(connection ^ 1U); other != holders_.end())
        join(member, other->second);
    }
  }

  void join(std::size_t one, std::size_t other) {
    const std::size_t first = group_of(one);
    const std::size_t second = group_of(other);
    if (first != second) lower_[std::max(first, second)] = std::min(first, second);
  }

  /// Returns the lowest member of its group.
  [[nodiscard]] std::size_t group_of(std::size_t member) const {
    for (auto next = lower_.find(member); next != lower_.end(); next = lower_.find(member))
      member = next->second;
    return member;
  }

 private:
  std::map<std::uint64_t, std::size_t> holders_;
  std::map<std::size_t, std::size_t> lower_;  ///< Each maps to a lower member of its group.
};

}  // namespace optap::tools
