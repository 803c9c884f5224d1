#pragma once

#include <cstdint>
#include <deque>
#include <utility>

#include "formats/trace/ids.hpp"

namespace optap::collector {

/// Turns CUPTI's times into the host's. CUPTI reads the wall clock, which differs from the
/// monotonic one by an offset that changes only when it is set. Holding that offset still between
/// such changes keeps every length and every distance exactly as CUPTI gave it.
class GpuClock {
 public:
  /// `offset` is what the collector measured, which is kept for as long as the job agrees.
  explicit GpuClock(trace::Time offset) : epochs_{{offset}} {}

  /// Adds a reading of both clocks at one moment.
  void add(trace::Time host, std::uint64_t cupti);

  /// Returns the host's time at the last `add`.
  [[nodiscard]] trace::Time now() const { return epochs_.back().last_seen; }

  /// Returns the begin and end of a record that arrived at `arrival`.
  [[nodiscard]] std::pair<trace::Time, trace::Time> span(std::uint64_t begin, std::uint64_t end,
                                                         trace::Time arrival) const;

 private:
  struct Epoch {
    trace::Time offset{};  ///< It leads from CUPTI's clock to the host's.
    trace::Time first_seen{};
    trace::Time last_seen{};  ///< It is zero until a reading has confirmed it.
  };

  [[nodiscard]] trace::Time offset_for(std::uint64_t cupti, trace::Time arrival) const;

  std::deque<Epoch> epochs_;
};

}  // namespace optap::collector
