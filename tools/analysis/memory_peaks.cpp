#include "tools/analysis/memory_peaks.hpp"

#include "tools/analysis/ranking.hpp"

namespace optap::tools {

void MemoryPeaks::on_allocation(const trace::Allocation& allocation) {
  const wire::MemoryChange& change = allocation.change;
  Device& device = devices_[{change.device_type, change.device_index}];
  const auto find = [&] {
    return &device.lines[SourceLine::of(process_.sources->own_line(allocation.owner))];
  };
  Line& line = allocation.owner ? *device.by_stack.get(allocation.owner, find) : *find();
  if (std::exchange(line.peak_number, device.peak_number) != device.peak_number)
    line.at_peak = line.now;
  line.now += static_cast<std::uint64_t>(change.bytes);
  if (change.bytes > 0 && change.allocated > device.peak) {
    device.peak = change.allocated;
    ++device.peak_number;
  }
}

void MemoryPeaks::on_earlier_allocation(const trace::Allocation& allocation) {
  on_allocation(allocation);
  const wire::MemoryChange& change = allocation.change;
  Device& device = devices_[{change.device_type, change.device_index}];
  device.peak = change.allocated;
  ++device.peak_number;
}

void MemoryPeaks::on_process_end() {
  for (const auto& [which, device] : devices_) {
    MemoryPeak& peak = peaks_.emplace_back(
        MemoryPeak{process_.pid, trace::device_name(which.first, which.second), device.peak});
    for (const auto& [source, line] : device.lines) {
      const std::uint64_t bytes = line.peak_number == device.peak_number ? line.at_peak : line.now;
      if (bytes > 0) peak.holders.push_back({source, bytes});
    }
  }
  devices_.clear();
}

std::vector<MemoryPeak> MemoryPeaks::report(std::size_t top) const {
  std::vector<MemoryPeak> peaks = peaks_;
  keep_top(peaks, peaks.size(), &MemoryPeak::bytes);
  for (MemoryPeak& peak : peaks) keep_top(peak.holders, top, &Holding::bytes);
  return peaks;
}

}  // namespace optap::tools
