/// Finds which runs of a capture belong together.
#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <vector>

#include "tools/processor/job/rank_groups.hpp"

namespace optap::tools {

/// Holds what is kept of a run's journal to find its job.
struct RunOutline {
  std::filesystem::path folder;
  std::string host;
  std::chrono::nanoseconds start{};
  std::optional<capture::RankPlace> task;  ///< This is the collector's own rank.
  std::vector<RankGroup> rank_groups;
  std::chrono::nanoseconds end{};  ///< This is the last known moment.
  std::string origin;
  std::vector<std::uint64_t> connections;  ///< All its processes have added theirs.
};

/// A run whose journal cannot be read has no rank groups.
RunOutline outline_of(const std::filesystem::path& folder);

/// An attempt is one start of all the ranks. It maps the index of each run to a rank group there.
using Attempt = std::map<std::size_t, const RankGroup*>;

/// Returns for each run a number that it shares with those that may be of its job. It is 0 unless
/// the run met another launch of the same name and size that ran at the same time.
std::vector<std::size_t> separate_jobs(const std::vector<RunOutline>& runs);

/// Returns the attempts of the distributed job that `runs[chosen]` is part of, oldest first.
std::vector<Attempt> attempts_around(const std::vector<RunOutline>& runs, std::size_t chosen);

}  // namespace optap::tools
