#include "tools/analysis/distributed/hangs.hpp"

#include <algorithm>

namespace optap::tools {
namespace {

using std::chrono::nanoseconds;

/// A job that is read or stopped in mid-step always has some rank a little behind.
constexpr std::chrono::seconds kShortestHang{2};
constexpr std::size_t kMostHangs = 256;

}  // namespace

void Hangs::add(const MatchedCollective& match) {
  if (std::exchange(series_, match.series) != match.series) {
    has_hang_ = false;
    followed_.clear();
  }
  const nanoseconds since = std::ranges::min(match.present, {}, &Participant::called).called;
  find_mismatch(match, since);
  if (!has_hang_ && match.present.size() < match.members.size()) find_hang(match, since);
  for (const Participant& participant : match.present) {
    const std::optional<nanoseconds>& traced_since = last_states_.at(participant.rank).traced_since;
    if (traced_since > nanoseconds::min() && participant.called >= traced_since)
      followed_.insert(participant.rank);
  }
}

void Hangs::find_mismatch(const MatchedCollective& match, nanoseconds since) {
  const auto agrees = [&](const Participant& one) { return one.agrees_with(match.present[0]); };
  if (std::ranges::all_of(match.present, agrees) || (mismatch_ && mismatch_->since <= since))
    return;
  mismatch_ = {{match.present[0].kind, std::string(match.group), match.sequence}, since};
  for (const Participant& participant : match.present)
    mismatch_->ranks[participant.kind].push_back(participant.rank);
}

const RankLastState* Hangs::reliable_state(std::uint32_t rank, bool is_message) const {
  const auto found = last_states_.find(rank);
  if (found == last_states_.end() || (is_message && !found->second.numbers_messages))
    return nullptr;
  const bool is_whole = found->second.traced_since == nanoseconds::min();
  return is_whole || followed_.contains(rank) ? &found->second : nullptr;
}

// The wait may have ended in a timeout, so it need not be open still.
void Hangs::find_hang(const MatchedCollective& match, nanoseconds since) {
  const auto until = [&](const Participant& participant) {
    return participant.has_ended ? participant.end : last_states_.at(participant.rank).traced_until;
  };
  const Participant& longest = *std::ranges::max_element(
      match.present, {},
      [&](const Participant& participant) { return until(participant) - participant.called; });
  if (until(longest) - longest.called < kShortestHang) return;

  Hang hang{{longest.kind, std::string(match.group), match.sequence}, since};
  for (const std::uint32_t rank : match.members) {
    if (std::ranges::binary_search(match.present, rank, {}, &Participant::rank)) {
      hang.entered.push_back(rank);
      continue;
    }
    const RankLastState* const last_state = reliable_state(rank, trace::is_message(longest.kind));
    nanoseconds waited{};
    if (last_state != nullptr) {
      waited = std::min(until(longest),
                        last_state->is_final ? nanoseconds::max() : last_state->traced_until) -
               longest.called;
    }
    (waited >= kShortestHang ? hang.absent : hang.unknown).push_back(rank);
    hang.waited = std::max(hang.waited, waited);
  }
  if (hang.absent.empty()) return;
  has_hang_ = true;
  for (auto* const ranks : {&hang.entered, &hang.absent, &hang.unknown}) std::ranges::sort(*ranks);
  hangs_.insert(std::ranges::upper_bound(hangs_, since, {}, &Hang::since), std::move(hang));
  if (hangs_.size() > kMostHangs) hangs_.pop_back();
}

}  // namespace optap::tools
