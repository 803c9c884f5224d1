#include "collector/scan/gpu_clock.hpp"

#include <algorithm>

namespace optap::collector {
namespace {

using namespace std::chrono_literals;
using trace::Time;

/// This is more than the noise of a reading.
constexpr Time kTolerance = 2us;
/// A smaller change is drift, which must not lengthen the record that spans it.
constexpr Time kStep = 100us;
/// A clock that drifts, as under WSL, starts one at every reading. They must last for as long as a
/// record waits for its call.
constexpr std::size_t kMaxEpochs = 1024;

/// It is bounded, so that no sum of damaged times overflows.
Time as_time(std::uint64_t nanoseconds) {
  return Time(std::min<std::uint64_t>(nanoseconds, std::uint64_t{1} << 61));
}

}  // namespace

void GpuClock::add(Time host, std::uint64_t cupti) {
  const Time offset = host - as_time(cupti);
  if (std::chrono::abs(offset - epochs_.back().offset) > kTolerance) {
    if (now() == Time{} || epochs_.size() == kMaxEpochs) epochs_.pop_front();
    epochs_.push_back({offset, host});
  }
  epochs_.back().last_seen = std::max(now(), host);
}

// An offset may have held from the last reading of the one before it to the first of the next.
// After a step back two of them can fit, and a record is seldom much older than its arrival.
Time GpuClock::offset_for(std::uint64_t cupti, Time arrival) const {
  Time best{};
  Time least_miss = Time::max();
  for (std::size_t index = epochs_.size(); index-- > 0 && least_miss > Time{};) {
    const Time time = as_time(cupti) + epochs_[index].offset;
    const Time from = index > 0 ? epochs_[index - 1].last_seen : Time{};
    const Time to =
        index + 1 < epochs_.size() ? std::min(epochs_[index + 1].first_seen, arrival) : arrival;
    const Time miss = std::max({from - time, time - to - kStep, Time{}});
    if (miss >= least_miss) continue;
    least_miss = miss;
    best = epochs_[index].offset;
  }
  return best;
}

std::pair<Time, Time> GpuClock::span(std::uint64_t begin, std::uint64_t end, Time arrival) const {
  const Time first = offset_for(begin, arrival);
  const Time last = offset_for(end, arrival);
  const Time from = as_time(begin) + first;
  return {from,
          std::max(from, as_time(end) + (std::chrono::abs(last - first) > kStep ? last : first))};
}

}  // namespace optap::collector
