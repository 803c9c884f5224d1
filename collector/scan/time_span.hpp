#pragma once

#include <algorithm>

#include "formats/trace/ids.hpp"

namespace optap::collector {

/// This is the time from `begin` up to, and without, `end`. By default it is all time.
struct TimeSpan {
  trace::Time begin = trace::Time::min();
  trace::Time end = trace::Time::max();

  [[nodiscard]] bool holds(trace::Time time) const { return time >= begin && time < end; }
  /// Returns how much of another stretch lies in this one.
  [[nodiscard]] trace::Time overlap(trace::Time from, trace::Time to) const {
    return std::clamp(to, begin, end) - std::clamp(from, begin, end);
  }
};

}  // namespace optap::collector
