#include "tools/processor/gpu/gpu_ranges.hpp"

#include <algorithm>
#include <utility>

namespace optap::tools {
namespace {

constexpr std::uint32_t kMaxDepth = 64;
/// A range is taken to be whole once this much other work has followed its last.
constexpr std::uint64_t kQuietRecords = 1 << 17;

}  // namespace

HostRangePtr range_inside(HostRangePtr outer, trace::OpId op, trace::OperatorPtr what,
                          bool inferred) {
  const std::uint32_t depth = outer ? outer->depth + 1 : 0;
  if (depth == kMaxDepth) return outer;
  return std::make_shared<HostRange>(
      HostRange{op, std::move(what), inferred, std::move(outer), depth});
}

void GpuRanges::add(const HostRange* innermost, const trace::GpuActivity& work) {
  if (++added_ % kQuietRecords == 0) release(added_ - kQuietRecords);
  const std::uint32_t stream = work.shape->stream;
  for (const HostRange* host = innermost; host != nullptr; host = host->outer.get()) {
    const auto [found, is_new] = open_ranges_.try_emplace({host->op, work.device, stream});
    trace::GpuRange& range = found->second.range;
    if (is_new)
      range = {host->op,   host->what, host->inferred, work.device,  stream,
               work.begin, work.end,   work.called(),  work.called()};
    range.begin = std::min(range.begin, work.begin);
    range.end = std::max(range.end, work.end);
    range.first_call = std::min(range.first_call, work.called());
    range.last_call = std::max(range.last_call, work.called());
    found->second.touched = added_;
  }
}

void GpuRanges::release(std::uint64_t before) {
  std::erase_if(open_ranges_, [&](const auto& entry) {
    if (entry.second.touched >= before) return false;
    sink_.on_gpu_range(entry.second.range);
    return true;
  });
}

}  // namespace optap::tools
