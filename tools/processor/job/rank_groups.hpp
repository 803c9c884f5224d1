/// Sorts the processes of one run into ranks.
#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "formats/capture/journal.hpp"

namespace optap::tools {

/// One life of a rank.
struct RankProcesses {
  std::set<std::uint32_t> processes;  ///< Its own, and its workers.
  bool is_told_by_torch = false;
  bool died = false;
};

/// The ranks of one run that were started together.
struct RankGroup {
  std::string launch;
  std::uint32_t world_size = 0;
  std::uint32_t restarts = 0;
  std::chrono::nanoseconds start{};  ///< Since 1970, by its host's clock.
  std::map<std::uint32_t, RankProcesses> ranks;
  /// For each torchrun, by the number of its process: the rank of its first worker.
  std::map<std::uint32_t, std::uint32_t> first_ranks;
};

/// Oldest first. Empty for a run that is not distributed. A launcher is in none of them.
std::vector<RankGroup> rank_groups_of(const capture::Journal& journal);

}  // namespace optap::tools
