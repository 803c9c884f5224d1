#include "tools/analysis/totals/memory_peaks.hpp"

#include <algorithm>

#include "tools/analysis/base/top_k.hpp"

namespace optap::tools {

void MemoryPeaks::Line::set(std::uint64_t bytes, std::uint64_t latest_peak) {
  if (std::exchange(peak_number, latest_peak) != latest_peak) at_peak = now;
  now = bytes;
}

void MemoryPeaks::on_allocation(const trace::Allocation& allocation) {
  const wire::MemoryChange& change = allocation.change;
  Device& device = devices_[{change.device_type, change.device_index}];
  if (std::exchange(device.knowledge, allocation.knowledge).stretch !=
      allocation.knowledge.stretch) {
    for (auto& [source, line] : device.lines) line.set(0, device.peak_number);
  }
  if (!allocation.knowledge.frees_unseen_block) {
    const auto find = [&] {
      return &device.lines[SourceLine::of(process_.sources->own_line(allocation.owner))];
    };
    Line& line = allocation.owner ? *device.by_stack.get(allocation.owner, find) : *find();
    line.set(line.now + static_cast<std::uint64_t>(change.bytes), device.peak_number);
  }
  if (allocation.highest_total() > device.peak) {
    device.peak = allocation.highest_total();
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
    peak.earlier_bytes = device.peak;
    peak.is_partial = device.knowledge.has_partial_total;
    for (const auto& [source, line] : device.lines) {
      const std::uint64_t bytes = line.peak_number == device.peak_number ? line.at_peak : line.now;
      if (bytes > 0) peak.holders.push_back({source, bytes});
      peak.earlier_bytes -= std::min(bytes, peak.earlier_bytes);
    }
  }
  devices_.clear();
}

std::vector<MemoryPeak> MemoryPeaks::report(std::size_t top) const {
  std::vector<MemoryPeak> peaks = peaks_;
  keep_top(peaks, peaks.size(), &MemoryPeak::bytes);
  for (MemoryPeak& peak : peaks) keep_top(peak.holders, top, &MemoryHolder::bytes);
  return peaks;
}

}  // namespace optap::tools
