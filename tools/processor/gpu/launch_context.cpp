#include "tools/processor/gpu/launch_context.hpp"

#include <algorithm>
#include <utility>

namespace optap::tools {
namespace {

constexpr std::size_t kMaxVisits = 1 << 19;
/// Threads that have gone quiet let go of theirs after this.
constexpr std::chrono::seconds kLongestMemory{60};

}  // namespace

void LaunchContexts::add_thread(std::int32_t tid) {
  Thread& thread = threads_.emplace_back();
  thread.earlier = std::exchange(by_tid_[tid], &thread);
}

void LaunchContexts::move(capture::ThreadIndex thread, trace::Time time, LaunchContext place) {
  if (++moves_ % kMaxVisits == 0) {
    for (Thread& any : threads_) {
      while (any.visits.size() > 1 && any.visits[1].from < time - kLongestMemory)
        any.visits.pop_front();
    }
  }
  std::deque<Visit>& visits = threads_[thread].visits;
  if (visits.size() >= kMaxVisits) visits.pop_front();
  visits.push_back({time, place});
  threads_[thread].now = std::move(place);
}

void LaunchContexts::forget(capture::ThreadIndex thread, trace::Time begin, trace::Time end) {
  std::deque<Visit>& visits = threads_[thread].visits;
  while (!visits.empty() && visits.back().from >= begin) visits.pop_back();
  visits.push_back({begin, std::nullopt});
  move(thread, std::max(begin, end), threads_[thread].now);
}

std::optional<LaunchContext> LaunchContexts::find(std::int32_t tid, trace::Time time) const {
  const auto newest = by_tid_.find(tid);
  for (const Thread* thread = newest != by_tid_.end() ? newest->second : nullptr; thread != nullptr;
       thread = thread->earlier) {
    const auto next = std::ranges::upper_bound(thread->visits, time, {}, &Visit::from);
    if (next != thread->visits.begin()) return std::prev(next)->place;
  }
  return std::nullopt;
}

}  // namespace optap::tools
