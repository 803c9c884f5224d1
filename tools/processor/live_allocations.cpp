#include "tools/processor/live_allocations.hpp"

#include <algorithm>
#include <utility>

namespace optap::tools {

std::optional<LiveAllocations::Change> LiveAllocations::free(const wire::MemoryChange& record) {
  Device& device = device_of(record);
  auto entry = device.blocks.extract(record.address);
  if (!entry) {
    if (record.bytes >= 0) return std::nullopt;
    Change earlier = completed(device, record, nullptr);
    earlier.knowledge.frees_unseen_block = true;
    return earlier;
  }
  device.sum -= entry.mapped().bytes;
  wire::MemoryChange change = record;
  change.bytes = -static_cast<std::int64_t>(entry.mapped().bytes);
  if (record.bytes > 0)
    change.allocated -= std::min(change.allocated, static_cast<std::uint64_t>(record.bytes));
  return completed(device, change, std::move(entry.mapped().owner));
}

LiveAllocations::Change LiveAllocations::allocate(const wire::MemoryChange& record,
                                                  trace::Stack owner) {
  Device& device = device_of(record);
  const auto bytes = static_cast<std::uint64_t>(record.bytes);
  device.blocks[record.address] = {bytes, owner};
  device.sum += bytes;
  return completed(device, record, std::move(owner));
}

void LiveAllocations::forget() {
  ++stretch_;
  for (auto& [which, device] : devices_) device = {.has_totals = device.has_totals};
}

LiveAllocations::Device& LiveAllocations::device_of(const wire::MemoryChange& record) {
  Device& device = devices_[{record.device_type, record.device_index}];
  device.has_totals |= record.device_type != 0 || (record.allocated > 0 && !is_imported_);
  return device;
}

LiveAllocations::Change LiveAllocations::completed(const Device& device, wire::MemoryChange change,
                                                   trace::Stack owner) const {
  if (!device.has_totals) change.allocated = device.sum;
  const bool is_partial = !device.has_totals && (is_imported_ || stretch_ > 0);
  return {change, std::move(owner), {.stretch = stretch_, .has_partial_total = is_partial}};
}

}  // namespace optap::tools
