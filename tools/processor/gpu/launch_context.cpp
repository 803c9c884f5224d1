#include "tools/processor/gpu/launch_context.hpp"

#include <algorithm>
#include <utility>

namespace optap::tools {
namespace {

constexpr std::size_t kMaxIntervals = 1 << 19;
/// A thread that has gone quiet loses its intervals after this time.
constexpr std::chrono::seconds kIntervalLifetime{60};

}  // namespace

void LaunchContexts::add_thread(std::int32_t tid) {
  Thread& thread = threads_.emplace_back();
  thread.earlier = std::exchange(by_tid_[tid], &thread);
}

void LaunchContexts::move(capture::ThreadIndex thread, trace::Time time, LaunchContext context) {
  if (++moves_ % kMaxIntervals == 0) {
    for (Thread& any : threads_) {
      while (any.intervals.size() > 1 && any.intervals[1].from < time - kIntervalLifetime)
        any.intervals.pop_front();
    }
  }
  std::deque<Interval>& intervals = threads_[thread].intervals;
  if (intervals.size() >= kMaxIntervals) intervals.pop_front();
  intervals.push_back({time, context});
  threads_[thread].now = std::move(context);
}

void LaunchContexts::forget(capture::ThreadIndex thread, trace::Time begin, trace::Time end) {
  std::deque<Interval>& intervals = threads_[thread].intervals;
  while (!intervals.empty() && intervals.back().from >= begin) intervals.pop_back();
  intervals.push_back({begin, std::nullopt});
  move(thread, std::max(begin, end), threads_[thread].now);
}

std::optional<LaunchContext> LaunchContexts::find(std::int32_t tid, trace::Time time) const {
  const auto newest = by_tid_.find(tid);
  for (const Thread* thread = newest != by_tid_.end() ? newest->second : nullptr; thread != nullptr;
       thread = thread->earlier) {
    const auto next = std::ranges::upper_bound(thread->intervals, time, {}, &Interval::from);
    if (next != thread->intervals.begin()) return std::prev(next)->context;
  }
  return std::nullopt;
}

}  // namespace optap::tools
