#include "collector/scan/range_depths.hpp"

#include <algorithm>

namespace optap::collector {
namespace {

/// A job that leaks ranges must not make every op slower.
constexpr std::size_t kMostOpenRanges = 64;

}  // namespace

void RangeDepths::on_begin(const capture::Begin& begin) {
  on_stack(begin.thread, begin.stack);
  Thread& thread = threads_[begin.thread];
  if (begin.call->may_be_range() && !begin.call->async && begin.stack) {
    if (thread.ranges.size() == kMostOpenRanges) thread.ranges.erase(thread.ranges.begin());
    thread.ranges.push_back({lasting_part(begin.stack), begin.stack->hash, thread.open});
  }
  ++thread.open;
}

void RangeDepths::on_end(const capture::End& end) {
  Thread& thread = threads_[end.thread];
  const std::size_t position = --thread.open - end.above;
  if (thread.ranges.empty() || thread.ranges.back().position < position) return;
  std::erase_if(thread.ranges,
                [position](const OpenRange& range) { return range.position == position; });
  for (OpenRange& range : thread.ranges) {
    if (range.position > position) --range.position;
  }
}

void RangeDepths::on_stack(capture::ThreadIndex thread, const trace::Stack& stack) {
  if (!stack) return;
  for (OpenRange& range : threads_[thread].ranges) {
    const std::uint32_t depth = trace::shared_depth(range.lasting, stack);
    if (depth == trace::depth_of(range.lasting)) continue;
    range.lasting = trace::Stack(trace::outermost(range.lasting, depth));
    std::uint32_t& least = depths_.try_emplace(range.key, depth).first->second;
    least = std::min(least, depth);
  }
}

const trace::Stack& RangeDepths::lasting_part(const trace::Stack& stack) const {
  const auto found = stack ? depths_.find(stack->hash) : depths_.end();
  return found != depths_.end() ? trace::outermost(stack, found->second) : stack;
}

}  // namespace optap::collector
