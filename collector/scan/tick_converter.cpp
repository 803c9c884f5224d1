#include "collector/scan/tick_converter.hpp"

#include <algorithm>

namespace optap::collector {

void TickConverter::add(const capture::ClockSample& sample) {
  if (!samples_.empty() &&
      (sample.ticks <= samples_.back().ticks || sample.monotonic <= samples_.back().monotonic)) {
    return;
  }
  if (samples_.size() >= 2 && samples_.back().monotonic - samples_[samples_.size() - 2].monotonic <
                                  std::chrono::seconds(1)) {
    samples_.pop_back();
  }
  samples_.push_back(sample);
  line_ = {};
}

trace::Time TickConverter::find_time(capture::Ticks ticks) const {
  const auto to = std::ranges::upper_bound(samples_, ticks, {}, &capture::ClockSample::ticks);
  // The samples bracket every record, so nothing true lies outside them.
  if (to == samples_.end()) return end();
  if (to == samples_.begin()) return to->monotonic;
  const capture::ClockSample& from = to[-1];
  const std::uint64_t count = to->ticks.count - from.ticks.count;
  const auto length = static_cast<double>((to->monotonic - from.monotonic).count());
  line_ = {from, count, length / static_cast<double>(count)};
  return line_.after(ticks.count - from.ticks.count);
}

}  // namespace optap::collector
