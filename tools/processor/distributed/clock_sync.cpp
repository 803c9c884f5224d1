#include "tools/processor/distributed/clock_sync.hpp"

#include <algorithm>
#include <deque>
#include <stdexcept>
#include <utility>

#include "tools/processor/process_run.hpp"

namespace optap::tools {
namespace {

using std::chrono::nanoseconds;

/// Two collectors of one boot find the time of day this close to the same distance from the
/// monotonic clock, unless it was set in between. A name alone may be that of many containers.
constexpr std::chrono::microseconds kSameBoot{100};
constexpr std::size_t kMostSamples = 256;

nanoseconds boot_time_of(const capture::StoredFile& file) {
  capture::Journal journal;
  capture::read_journal(file, journal);
  return journal.started ? journal.started->unix_time - journal.started->origin.monotonic
                         : nanoseconds{};
}

std::vector<HostClock> clocks_of(const Job& job) {
  std::vector<HostClock> clocks;
  std::vector<nanoseconds> boots;
  std::map<std::filesystem::path, nanoseconds> by_journal;
  for (const JobRank& rank : job.ranks) {
    nanoseconds boot{};
    if (const auto& journal = rank.files.journal) {
      const auto [known, is_new] = by_journal.try_emplace(journal->path);
      boot = is_new ? known->second = boot_time_of(*journal) : known->second;
    }
    std::size_t index = 0;
    while (index < clocks.size() &&
           (std::chrono::abs(boots[index] - boot) > kSameBoot || clocks[index].host != rank.host))
      ++index;
    if (index == clocks.size()) {
      clocks.push_back({rank.host});
      boots.push_back(boot);
    }
    clocks[index].ranks.push_back(rank.rank);
  }
  return clocks;
}

std::map<std::uint32_t, trace::ClockCorrection> read_corrections(
    const Job& job, const std::vector<HostClock>& clocks, const capture::ReadProgress& progress) {
  Job lowest_ranks{.world_size = job.world_size};
  for (const HostClock& clock : clocks)
    lowest_ranks.ranks.push_back(job.ranks[job.index_of(clock.ranks[0])]);
  CollectiveMatcher matcher;
  const auto read_rank = [&](std::size_t index) {
    const capture::RunFiles& files = lowest_ranks.ranks[index].files;
    collector::RunStats stats;
    try {
      stats = collector::scan_run(files, {});
    } catch (const std::runtime_error&) {
      return;  // It is reported when the rank itself is read, and must not stop the others.
    }
    CollectiveMatcher::Reader reader(matcher, describe_run(stats));
    trace::EventSink* const sinks[] = {&reader};
    process_run(files, stats, {.progress = progress}, sinks);
  };
  for_each_rank(lowest_ranks, read_rank, kMostReaders);
  ClockBounds bounds;
  matcher.drain([&](const MatchedCollective& match) { bounds.add(match); });
  return bounds.corrections(clocks[0].ranks[0]);
}

}  // namespace

void ClockBounds::add(const MatchedCollective& match) {
  const Participant& low = match.present.front();
  for (const Participant& high : match.present.subspan(1)) {
    if (!low.has_ended || !high.has_ended || !low.agrees_with(high)) continue;
    Pair& pair = pairs_[{low.rank, high.rank}];
    if (std::exchange(pair.latest_series, match.series) == match.series)
      pair.add(pair.latest.first, pair.latest.second);
    pair.latest = {low, high};
  }
}

void ClockBounds::Pair::add(const Participant& low, const Participant& high) {
  if (high.waits_for_all) all.least = std::max(all.least, low.begin - high.end);
  if (low.waits_for_all) all.most = std::min(all.most, low.end - high.begin);
  if (!low.waits_for_all || !high.waits_for_all) return;
  const auto [shorter, longer] = std::minmax({low.end - low.begin, high.end - high.begin});
  narrowest = std::min(narrowest.value_or(nanoseconds::max()), shorter + longer);
  if (mutual++ % stride != 0) return;
  by_ends.push_back({low.end - high.end - shorter, low.end - high.end + shorter});
  if (by_ends.size() < kMostSamples) return;
  for (std::size_t index = 0; index < kMostSamples / 2; ++index)
    by_ends[index] = by_ends[2 * index];
  by_ends.resize(kMostSamples / 2);
  stride *= 2;
}

// A clock that no collective contradicts is left alone, since NTP or PTP may keep it better than
// the collectives can show. Bounds that cross mean that the clocks drift apart.
trace::ClockCorrection ClockBounds::Pair::correction() const {
  auto [least, most] = all;
  if (least == Range().least || most == Range().most) return {};
  // A rank that is always late leaves one bound as loose as its delay. Ranks end together, though,
  // and that is trusted as far as nine collectives in ten allow.
  if (std::vector<Range> ranges = by_ends; !ranges.empty()) {
    const auto decile = ranges.begin() + (std::ssize(ranges) / 10);
    std::ranges::nth_element(ranges, decile, std::less(), &Range::least);
    const nanoseconds from = std::max(least, decile->least);
    std::ranges::nth_element(ranges, decile, std::greater(), &Range::most);
    const nanoseconds to = std::min(most, decile->most);
    if (from <= to) std::tie(least, most) = std::pair(from, to);
  }
  const bool is_right = least <= nanoseconds{} && most >= nanoseconds{};
  const nanoseconds shift = is_right ? nanoseconds{} : least + ((most - least) / 2);
  const nanoseconds error =
      std::max(std::chrono::abs(least - shift), std::chrono::abs(most - shift));
  return {shift, error + (least > most ? narrowest.value_or(nanoseconds{}) : nanoseconds{})};
}

std::map<std::uint32_t, trace::ClockCorrection> ClockBounds::corrections(
    std::uint32_t reference) const {
  std::multimap<std::uint32_t, std::pair<std::uint32_t, trace::ClockCorrection>> links;
  for (const auto& [ranks, pair] : pairs_) {
    const auto [shift, error] = pair.correction();
    if (!error) continue;
    links.insert({ranks.first, {ranks.second, {shift, error}}});
    links.insert({ranks.second, {ranks.first, {-shift, error}}});
  }
  // The shortest chain counts, so a rank that meets the reference needs no third rank to be read.
  std::map<std::uint32_t, trace::ClockCorrection> found{{reference, {{}, nanoseconds{}}}};
  for (std::deque next{reference}; !next.empty(); next.pop_front()) {
    const trace::ClockCorrection from = found[next.front()];
    for (auto [link, end] = links.equal_range(next.front()); link != end; ++link) {
      const auto& [rank, step] = link->second;
      const nanoseconds error =
          from.error.value_or(nanoseconds{}) + step.error.value_or(nanoseconds{});
      if (found.insert({rank, {from.shift + step.shift, error}}).second) next.push_back(rank);
    }
  }
  return found;
}

std::vector<HostClock> align_clocks(Job& job, std::optional<std::uint32_t> only,
                                    const capture::ReadProgress& progress) {
  if (!job.is_distributed()) return {};
  std::vector<HostClock> clocks = clocks_of(job);
  const auto own = std::ranges::find_if(clocks, [&](const HostClock& clock) {
    return only && std::ranges::binary_search(clock.ranks, *only);
  });
  std::map<std::uint32_t, trace::ClockCorrection> found;
  // A lone host without rank 0 is only a part of the job, and nothing ties it to the rest.
  if (clocks.size() > 1 || job.ranks[0].rank == 0)
    found = ClockBounds().corrections(job.ranks[0].rank);
  if (own != clocks.end() && own != clocks.begin() && clocks.size() > 2)
    found = read_corrections(job, {clocks[0], *own}, progress);
  if (clocks.size() > 1 && (own == clocks.end() || !found.contains(own->ranks[0])))
    found = read_corrections(job, clocks, progress);
  if (own != clocks.end())
    clocks = own == clocks.begin() ? std::vector{*own} : std::vector{clocks[0], *own};
  for (HostClock& clock : clocks) {
    clock.correction = found[clock.ranks[0]];
    for (const std::uint32_t rank : clock.ranks)
      job.ranks[job.index_of(rank)].clock = clock.correction;
  }
  return clocks;
}

}  // namespace optap::tools
