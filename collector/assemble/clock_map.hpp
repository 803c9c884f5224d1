#pragma once

#include <cstddef>
#include <vector>

#include "formats/capture/records.hpp"
#include "formats/trace/events.hpp"

namespace optap::collector {

/// Turns ticks into time, along straight lines between the collector's samples.
class ClockMap {
 public:
  /// Ignores a sample that is not later than the last, and keeps about one a second.
  void add(const capture::ClockSample& sample);

  /// Quickest when each call is near the last.
  [[nodiscard]] trace::Time time(capture::Ticks ticks) const;

  /// That of the last sample.
  [[nodiscard]] trace::Time end() const {
    return samples_.empty() ? trace::Time{} : samples_.back().monotonic;
  }

 private:
  std::vector<capture::ClockSample> samples_;
  mutable std::size_t last_used_ = 0;
};

}  // namespace optap::collector
