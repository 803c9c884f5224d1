#include "tools/processor/job/attempts.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <iterator>
#include <tuple>
#include <utility>

#include "formats/capture/directory_layout.hpp"

namespace optap::tools {
namespace {

/// Two collectors that start within this may name their runs in either order.
constexpr std::chrono::seconds kStartRace{1};

struct RunRankGroup {
  std::size_t run = 0;
  const RankGroup* rank_group = nullptr;
  std::size_t epoch = 0;  ///< A clock was set back so often before its run.
};

/// Lists the rank groups that begin with one rank, oldest first. No two are of one attempt.
using Lane = std::vector<RunRankGroup>;

struct GrowingAttempt {
  std::chrono::nanoseconds start{};
  Attempt rank_groups;
  std::set<std::uint32_t> ranks;

  [[nodiscard]] bool has_room_for(const RunRankGroup& one) const {
    return !rank_groups.contains(one.run) &&
           std::ranges::none_of(one.rank_group->ranks,
                                [&](const auto& rank) { return ranks.contains(rank.first); });
  }
};

// Restart counts differ between nodes, and clocks may too. So lanes of one length are paired in
// order, and time decides only where some start is missing.
std::vector<GrowingAttempt> pair_lanes(std::vector<Lane> lanes) {
  std::ranges::stable_sort(lanes, std::greater(), &Lane::size);
  std::vector<GrowingAttempt> attempts;
  for (Lane& lane : lanes) {
    std::ranges::stable_sort(lane, {}, [](const RunRankGroup& one) {
      return std::pair(one.epoch, one.rank_group->start);
    });
    for (std::size_t index = 0; index < lane.size(); ++index) {
      const RunRankGroup& one = lane[index];
      const auto distance = [&](const GrowingAttempt& attempt) {
        return std::chrono::abs(attempt.start - one.rank_group->start);
      };
      auto match = lane.size() == lanes[0].size()
                       ? attempts.begin() + static_cast<std::ptrdiff_t>(index)
                       : std::ranges::min_element(attempts, {}, distance);
      if (match == attempts.end() || !match->has_room_for(one))
        match = attempts.insert(attempts.end(), {one.rank_group->start});
      match->rank_groups[one.run] = one.rank_group;
      for (const auto& rank : one.rank_group->ranks) match->ranks.insert(rank.first);
    }
  }
  return attempts;
}

std::vector<GrowingAttempt> all_attempts(const std::vector<RunOutline>& runs) {
  const std::vector<std::size_t> jobs = separate_jobs(runs);
  std::map<std::tuple<std::string, std::uint32_t, std::size_t>, std::map<std::uint32_t, Lane>>
      launches;
  std::map<std::string_view, std::chrono::nanoseconds> latest_start;
  std::size_t epoch = 0;
  for (std::size_t run = 0; run < runs.size(); ++run) {
    // The runs are in their true order, whatever their clocks said.
    if (std::exchange(latest_start[runs[run].host], runs[run].start) > runs[run].start + kStartRace)
      ++epoch;
    for (const RankGroup& rank_group : runs[run].rank_groups) {
      launches[{rank_group.launch, rank_group.world_size, jobs[run]}]
              [rank_group.ranks.begin()->first]
                  .push_back({run, &rank_group, epoch});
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
  if (!runs[chosen].rank_groups.empty() || !task) return chosen;
  for (std::size_t run = runs.size(); run-- > 0;) {
    const std::optional<capture::RankPlace>& other = runs[run].task;
    if (!other || other->launch != task->launch || other->world_size != task->world_size ||
        runs[run].rank_groups.empty())
      continue;
    // A launch of the same name that has this task is an earlier one.
    const bool is_other_launch = std::ranges::any_of(runs, [&](const RunOutline& one) {
      return one.task == task && !one.rank_groups.empty() &&
             std::chrono::abs(one.start - runs[run].start) <
                 std::chrono::abs(runs[chosen].start - runs[run].start);
    });
    return is_other_launch ? chosen : run;
  }
  return chosen;
}

/// Returns whether the first ranks of two runs were there at one time, under one name and size.
bool ran_together(const RunOutline& one, const RunOutline& other) {
  const auto end_of = [](const RunOutline& run) {
    return run.rank_groups.size() > 1 ? run.rank_groups[1].start : run.end;
  };
  const RankGroup& first = one.rank_groups[0];
  const RankGroup& second = other.rank_groups[0];
  return first.start < end_of(other) && second.start < end_of(one) &&
         first.world_size == second.world_size && first.launch == second.launch;
}

/// Returns the pairs of runs that held one rank at one time, and so are of two jobs.
std::vector<std::pair<std::size_t, std::size_t>> conflicts_among(
    const std::vector<RunOutline>& runs) {
  std::map<std::uint32_t, std::vector<std::size_t>> holders;
  std::set<std::pair<std::size_t, std::size_t>> conflicts;
  for (std::size_t run = 0; run < runs.size(); ++run) {
    if (runs[run].rank_groups.empty()) continue;
    for (const auto& rank : runs[run].rank_groups[0].ranks) {
      for (const std::size_t other : holders[rank.first]) {
        if (ran_together(runs[run], runs[other])) conflicts.emplace(other, run);
      }
      holders[rank.first].push_back(run);
    }
  }
  return {conflicts.begin(), conflicts.end()};
}

/// Returns when a run that has not ended was last written to.
std::chrono::nanoseconds last_write_in(const std::filesystem::path& folder) {
  std::chrono::nanoseconds last{};
  std::error_code error;
  for (std::filesystem::recursive_directory_iterator entry(folder, error), end;
       !error && entry != end; entry.increment(error)) {
    struct stat status{};
    if (entry->path().extension() == ".segment" && stat(entry->path().c_str(), &status) == 0)
      last = std::max(last, std::chrono::seconds(status.st_mtim.tv_sec) +
                                std::chrono::nanoseconds(status.st_mtim.tv_nsec));
  }
  return last;
}

}  // namespace

// Connections are proof. Runs of one origin go together only if that leaves no conflict.
std::vector<std::size_t> separate_jobs(const std::vector<RunOutline>& runs) {
  const auto conflicts = conflicts_among(runs);
  std::set<std::size_t> contested;
  for (const auto& [one, other] : conflicts) contested.insert({one, other});
  ConnectedGroups groups;
  std::map<std::string_view, std::vector<std::size_t>> by_origin;
  for (std::size_t run = 0; run < runs.size(); ++run) {
    const auto met = [&](std::size_t conflict) { return ran_together(runs[run], runs[conflict]); };
    if (runs[run].rank_groups.empty() || std::ranges::none_of(contested, met)) continue;
    groups.add(run, runs[run].connections);
    by_origin[runs[run].origin].push_back(run);
  }
  for (const auto& [origin, members] : by_origin) {
    std::set<std::size_t> joined;
    for (const std::size_t run : members) joined.insert(groups.group_of(run));
    if (std::ranges::any_of(conflicts, [&](const auto& pair) {
          return joined.contains(groups.group_of(pair.first)) &&
                 joined.contains(groups.group_of(pair.second));
        }))
      continue;
    for (const std::size_t run : members) groups.join(members[0], run);
  }
  std::vector<std::size_t> jobs(runs.size());
  for (const auto& origin : by_origin) {
    for (const std::size_t run : origin.second) jobs[run] = groups.group_of(run) + 1;
  }
  return jobs;
}

RunOutline outline_of(const std::filesystem::path& folder) {
  RunOutline run{folder};
  capture::Journal journal;
  try {
    if (const auto file = capture::journal_of(folder)) capture::read_journal(*file, journal);
  } catch (const std::exception&) {
    return run;  // It must not keep the others from being read. Its own scan says what is wrong.
  }
  if (journal.started) {
    run.host = journal.started->host;
    run.start = journal.started->unix_time;
  }
  run.task = journal.task;
  run.rank_groups = rank_groups_of(journal);
  if (run.rank_groups.empty()) return run;
  run.end = journal.ended ? run.start + journal.ended->length : last_write_in(folder);
  for (const auto& [number, place] : journal.processes) {
    if (run.origin.empty()) run.origin = place.origin;
    run.connections.insert(run.connections.end(), place.connections.begin(),
                           place.connections.end());
  }
  return run;
}

std::vector<Attempt> attempts_around(const std::vector<RunOutline>& runs, std::size_t chosen) {
  const std::vector<GrowingAttempt> all = all_attempts(runs);
  std::set<std::size_t> members{stand_in_for(runs, chosen)};
  std::vector<Attempt> attempts;
  for (std::size_t known = 0; std::exchange(known, members.size()) != members.size();) {
    attempts.clear();
    for (const GrowingAttempt& attempt : all) {
      if (std::ranges::none_of(attempt.rank_groups,
                               [&](const auto& one) { return members.contains(one.first); }))
        continue;
      attempts.push_back(attempt.rank_groups);
      for (const auto& one : attempt.rank_groups) members.insert(one.first);
    }
  }
  return attempts;
}

}  // namespace optap::tools
