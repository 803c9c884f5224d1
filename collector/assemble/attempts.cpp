#include "collector/assemble/attempts.hpp"

#include <algorithm>
#include <iterator>
#include <utility>

#include "formats/capture/folder.hpp"

namespace optap::collector {
namespace {

struct RunsCohort {
  std::size_t run = 0;
  const Cohort* cohort = nullptr;
};

/// The cohorts that begin with one rank, oldest first. No two of them can be of one attempt.
using Lane = std::vector<RunsCohort>;

struct GrowingAttempt {
  std::chrono::nanoseconds start{};
  Attempt cohorts;
  std::set<std::uint32_t> ranks;

  [[nodiscard]] bool has_room_for(const RunsCohort& one) const {
    return !cohorts.contains(one.run) &&
           std::ranges::none_of(one.cohort->ranks,
                                [&](const auto& rank) { return ranks.contains(rank.first); });
  }
};

// Restart counts differ between nodes, and clocks may too. So lanes of one length are paired in
// order, and time decides only where some start is missing.
std::vector<GrowingAttempt> pair_lanes(std::vector<Lane> lanes) {
  std::ranges::stable_sort(lanes, std::greater(), &Lane::size);
  std::vector<GrowingAttempt> attempts;
  for (Lane& lane : lanes) {
    std::ranges::stable_sort(lane, {}, [](const RunsCohort& one) { return one.cohort->start; });
    for (std::size_t index = 0; index < lane.size(); ++index) {
      const RunsCohort& one = lane[index];
      const auto distance = [&](const GrowingAttempt& attempt) {
        return std::chrono::abs(attempt.start - one.cohort->start);
      };
      auto home = lane.size() == lanes[0].size()
                      ? attempts.begin() + static_cast<std::ptrdiff_t>(index)
                      : std::ranges::min_element(attempts, {}, distance);
      if (home == attempts.end() || !home->has_room_for(one))
        home = attempts.insert(attempts.end(), {one.cohort->start});
      home->cohorts[one.run] = one.cohort;
      for (const auto& rank : one.cohort->ranks) home->ranks.insert(rank.first);
    }
  }
  return attempts;
}

std::vector<GrowingAttempt> all_attempts(const std::vector<RunOutline>& runs) {
  std::map<std::pair<std::string, std::uint32_t>, std::map<std::uint32_t, Lane>> launches;
  for (std::size_t run = 0; run < runs.size(); ++run) {
    for (const Cohort& cohort : runs[run].cohorts) {
      launches[{cohort.launch, cohort.world_size}][cohort.ranks.begin()->first].push_back(
          {run, &cohort});
    }
  }
  std::vector<GrowingAttempt> attempts;
  for (auto& [launch, by_rank] : launches) {
    std::vector<Lane> lanes;
    for (auto& [rank, lane] : by_rank) lanes.push_back(std::move(lane));
    std::ranges::move(pair_lanes(std::move(lanes)), std::back_inserter(attempts));
  }
  std::ranges::stable_sort(attempts, {}, &GrowingAttempt::start);
  return attempts;
}

/// A task that died before it loaded torch has no rank, but another of its launch may.
std::size_t stand_in_for(const std::vector<RunOutline>& runs, std::size_t chosen) {
  const std::optional<capture::RankPlace>& task = runs[chosen].task;
  if (!runs[chosen].cohorts.empty() || !task) return chosen;
  for (std::size_t run = runs.size(); run-- > 0;) {
    const std::optional<capture::RankPlace>& other = runs[run].task;
    if (!other || other->launch != task->launch || other->world_size != task->world_size ||
        runs[run].cohorts.empty())
      continue;
    // A launch of the same name that has this task is an earlier one.
    const bool is_other_launch = std::ranges::any_of(runs, [&](const RunOutline& one) {
      return one.task == task && !one.cohorts.empty() &&
             std::chrono::abs(one.start - runs[run].start) <
                 std::chrono::abs(runs[chosen].start - runs[run].start);
    });
    return is_other_launch ? chosen : run;
  }
  return chosen;
}

}  // namespace

RunOutline outline_of(const std::filesystem::path& folder) {
  RunOutline run{folder};
  capture::Journal journal;
  try {
    if (const auto file = capture::journal_of(folder)) capture::read_journal(*file, journal);
  } catch (const std::exception&) {
    return run;  // It must not keep the others from being read. Its own survey says what is wrong.
  }
  if (journal.started) {
    run.host = journal.started->host;
    run.start = journal.started->unix_time;
  }
  run.task = journal.task;
  run.cohorts = cohorts_of(journal);
  return run;
}

std::vector<Attempt> attempts_around(const std::vector<RunOutline>& runs, std::size_t chosen) {
  const std::vector<GrowingAttempt> all = all_attempts(runs);
  std::set<std::size_t> members{stand_in_for(runs, chosen)};
  std::vector<Attempt> attempts;
  for (std::size_t known = 0; std::exchange(known, members.size()) != members.size();) {
    attempts.clear();
    for (const GrowingAttempt& attempt : all) {
      if (std::ranges::none_of(attempt.cohorts,
                               [&](const auto& one) { return members.contains(one.first); }))
        continue;
      attempts.push_back(attempt.cohorts);
      for (const auto& one : attempt.cohorts) members.insert(one.first);
    }
  }
  return attempts;
}

}  // namespace optap::collector
