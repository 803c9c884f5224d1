/// Finds which runs of a capture belong together.
#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <vector>

#include "tools/processor/job/rank_groups.hpp"

namespace optap::tools {

/// What is kept of a run's journal to find its job.
struct RunOutline {
  std::filesystem::path folder;
  std::string host;
  std::chrono::nanoseconds start{};
  std::optional<capture::RankPlace> task;  ///< The collector's own.
  std::vector<RankGroup> rank_groups;
  std::chrono::nanoseconds end{};  ///< As far as it is known.
  std::string origin;
  std::vector<std::uint64_t> connections;  ///< Of all its processes.
};

/// One whose journal cannot be read has no cohorts.
RunOutline outline_of(const std::filesystem::path& folder);

/// One start of all the ranks: a cohort from each of some runs, by the index of the run.
using Attempt = std::map<std::size_t, const RankGroup*>;

/// For each run, a number that it shares with those that may be of its job. It is 0 unless the run
/// met another launch of the same name and size that ran at the same time.
std::vector<std::size_t> separate_jobs(const std::vector<RunOutline>& runs);

/// Those of the job that `runs[chosen]` is part of, oldest first. None if it is not distributed.
std::vector<Attempt> attempts_around(const std::vector<RunOutline>& runs, std::size_t chosen);

}  // namespace optap::tools
