#include "tools/analysis/distributed/hangs.hpp"

#include <algorithm>

namespace optap::tools {
namespace {

using std::chrono::nanoseconds;

/// A job that is read or stopped in mid-step always has some rank a little behind.
constexpr std::chrono::seconds kShortestHang{2};
constexpr std::size_t kMostHangs = 256;

}  // namespace

void Hangs::add(const Meeting& meeting) {
  if (std::exchange(series_, meeting.series) != meeting.series) {
    has_hang_ = false;
    followed_.clear();
  }
  const nanoseconds since = std::ranges::min(meeting.present, {}, &Attendance::called).called;
  find_mismatch(meeting, since);
  if (!has_hang_ && meeting.present.size() < meeting.members.size()) find_hang(meeting, since);
  for (const Attendance& share : meeting.present) {
    const std::optional<nanoseconds>& watched = endings_.at(share.rank).watched_since;
    if (watched > nanoseconds::min() && share.called >= watched) followed_.insert(share.rank);
  }
}

void Hangs::find_mismatch(const Meeting& meeting, nanoseconds since) {
  const auto agrees = [&](const Attendance& one) { return one.agrees_with(meeting.present[0]); };
  if (std::ranges::all_of(meeting.present, agrees) || (mismatch_ && mismatch_->since <= since))
    return;
  mismatch_ = {{meeting.present[0].kind, std::string(meeting.group), meeting.sequence}, since};
  for (const Attendance& share : meeting.present)
    mismatch_->ranks[share.kind].push_back(share.rank);
}

const RankEnding* Hangs::witness(std::uint32_t rank, bool is_message) const {
  const auto found = endings_.find(rank);
  if (found == endings_.end() || (is_message && !found->second.numbers_messages)) return nullptr;
  const bool is_whole = found->second.watched_since == nanoseconds::min();
  return is_whole || followed_.contains(rank) ? &found->second : nullptr;
}

// The wait may have ended in a timeout, so it need not be open still.
void Hangs::find_hang(const Meeting& meeting, nanoseconds since) {
  const auto until = [&](const Attendance& share) {
    return share.has_ended ? share.end : endings_.at(share.rank).watched_until;
  };
  const Attendance& longest = *std::ranges::max_element(
      meeting.present, {}, [&](const Attendance& share) { return until(share) - share.called; });
  if (until(longest) - longest.called < kShortestHang) return;

  Hang hang{{longest.kind, std::string(meeting.group), meeting.sequence}, since};
  for (const std::uint32_t rank : meeting.members) {
    if (std::ranges::binary_search(meeting.present, rank, {}, &Attendance::rank)) {
      hang.entered.push_back(rank);
      continue;
    }
    const RankEnding* const ending = witness(rank, trace::is_message(longest.kind));
    nanoseconds waited{};
    if (ending != nullptr) {
      waited =
          std::min(until(longest), ending->is_final ? nanoseconds::max() : ending->watched_until) -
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
