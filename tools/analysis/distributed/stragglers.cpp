#include "tools/analysis/distributed/stragglers.hpp"

#include <algorithm>

namespace optap::tools {
namespace {

using std::chrono::nanoseconds;

/// A straggler costs the others at least a twentieth of their time.
constexpr int kStragglerShare = 20;
constexpr std::uint64_t kLeastTimesLate = 3;

/// Returns how far apart two clocks may be, or nothing if no collective ties them.
std::optional<nanoseconds> error_between(const HostClock& one, const HostClock& other) {
  if (&one == &other) return nanoseconds{};
  if (!one.correction.error || !other.correction.error) return std::nullopt;
  return *one.correction.error + *other.correction.error;
}

// A rank that is late because it waited elsewhere only passes a delay on. And one long stall, as in
// start-up or for a checkpoint, makes no straggler.
nanoseconds own_delay(const RankWaits& rank) {
  return rank.delay - rank.longest_delay - rank.waited;
}

}  // namespace

Stragglers::Stragglers(const std::vector<HostClock>& clocks) {
  for (const HostClock& clock : clocks) {
    for (const std::uint32_t rank : clock.ranks) ranks_[rank] = {{.rank = rank}, &clock};
  }
}

void Stragglers::add(const MatchedCollective& match) {
  arrivals_.clear();
  for (const Participant& participant : match.present) {
    if (!participant.agrees_with(match.present[0])) return;
    if (participant.has_ended) arrivals_.push_back({&participant, &ranks_.at(participant.rank)});
  }
  if (arrivals_.size() < 2) return;
  const auto begin_of = [](const Arrival& arrival) { return arrival.participant->begin; };
  std::ranges::sort(arrivals_, {}, begin_of);
  ++matched_;
  if (error_between(*arrivals_.front().rank->clock, *arrivals_.back().rank->clock))
    ++arrivals_.back().rank->totals.last_in;

  for (const Arrival& arrival : arrivals_) {
    Rank& rank = *arrival.rank;
    ++rank.totals.collectives;
    if (rank.clock->correction.error || rank.clock == ranks_.begin()->second.clock) {
      first_ = std::min(first_, arrival.participant->begin);
      last_ = std::max(last_, arrival.participant->end);
    }
    // It cannot have waited for one that began after its own end.
    Arrival& awaited = std::ranges::upper_bound(
        arrivals_, std::max(arrival.participant->end, arrival.participant->begin), {},
        begin_of)[-1];
    const std::optional<nanoseconds> error = error_between(*rank.clock, *awaited.rank->clock);
    if (!error || awaited.participant->begin - arrival.participant->begin <= *error) continue;
    if (std::exchange(rank.series, match.series) != match.series) rank.counted_until = {};
    const nanoseconds wait =
        awaited.participant->begin - std::max(arrival.participant->begin, rank.counted_until);
    if (wait <= nanoseconds{}) continue;
    rank.counted_until = awaited.participant->begin;
    rank.totals.waited += wait;
    awaited.caused += wait;
  }
  for (const Arrival& arrival : arrivals_) {
    RankWaits& totals = arrival.rank->totals;
    const nanoseconds delay = arrival.caused / (std::ssize(arrivals_) - 1);
    totals.delay += delay;
    if (delay <= totals.longest_delay) continue;
    totals.longest_delay = delay;
    totals.longest_in = {arrival.participant->kind, std::string(match.group), match.sequence};
  }
}

StragglerReport Stragglers::report(const Pauses& pauses) const {
  if (matched_ == 0) return {};
  StragglerReport report{.matched = matched_,
                         .span = first_ < last_ ? last_ - first_ : nanoseconds{}};
  for (const auto& [begin, end] : pauses) {
    if (begin >= first_ && end <= last_) report.span -= end - begin;
  }
  for (const auto& [number, rank] : ranks_) {
    if (rank.totals.collectives > 0) report.ranks.push_back(rank.totals);
  }
  const RankWaits& worst = *std::ranges::max_element(report.ranks, {}, own_delay);
  if (own_delay(worst) <= report.span / kStragglerShare || worst.delay < 2 * worst.waited ||
      worst.last_in < kLeastTimesLate)
    return report;
  report.straggler = worst;
  for (const RankWaits& rank : report.ranks) {
    if (&rank != &worst) report.others_waited += rank.waited / (std::ssize(report.ranks) - 1);
  }
  return report;
}

}  // namespace optap::tools
