#include "tools/analysis/evidence/outliers.hpp"

#include <algorithm>

#include "tools/analysis/base/top_k.hpp"

namespace optap::tools {
namespace {

constexpr std::size_t kFewestComparedSteps = 5;
/// The scheduler alone takes a short step's processor away for about this long.
constexpr std::chrono::milliseconds kLeastExcess{20};
constexpr std::size_t kMostDifferences = 3;

}  // namespace

Outliers::Outliers(const StepTimes& times, const StepIndex& steps, const trace::SourceMap* sources)
    : times_(times), steps_(steps), sources_(sources), is_slow_(steps.size()) {
  if (steps.measured() < kFewestComparedSteps) return;
  for (std::size_t step = 0; step < steps.size(); ++step) {
    const trace::Time excess = times.steps[step].length - times.median;
    if (steps.is_warm_up(step) || excess <= std::max<trace::Time>(times.median, kLeastExcess))
      continue;
    is_slow_[step] = true;
    slow_.push_back(step);
    excess_ += excess;
  }
  keep_top(slow_, slow_.size(), [&](std::size_t step) { return times.steps[step].length; });
}

void Outliers::end_pause(const trace::Op& op, const OpClass& op_class) {
  if (op_class.is_range && op_class.kind != OpKind::data_loader) return;
  Pauses& pauses = pauses_[op.thread.tid];
  if (pauses.latest_end) {
    // A thread that waits for a backward pass on another is in no pause.
    const trace::Time begin = std::min(std::max(*pauses.latest_end, backward_end_), op.begin);
    trace::Time time{};
    steps_.spread(begin, op.begin, [&](std::size_t step, trace::Time part) {
      if (is_slow_[step]) time += part;
    });
    if (time > pauses.longest.time) pauses.longest = {time, pauses.latest, op.cause.stack};
  }
  pauses.latest_end = op.end;
  pauses.latest = op.cause.stack;
  if (op_class.in_backward) backward_end_ = op.end;
}

Pause Outliers::longest_pause(std::int32_t tid) const {
  const auto found = pauses_.find(tid);
  return found != pauses_.end() ? found->second.longest : Pause{};
}

void Outliers::count(const trace::Op& op, const OpClass& op_class, const OpTotal& total,
                     std::size_t step, trace::Time self) {
  if (total.number >= by_op_.size()) by_op_.resize(total.number + 1);
  Total& entry = by_op_[total.number];
  const std::size_t side = is_slow_[step] ? 1 : 0;
  entry.total = &total;
  if (!op_class.reenters) ++entry.calls[side];
  entry.time[side] += self;
  if (side == 0 || self <= entry.longest.time) return;
  const bool holds_ops = op_class.is_range && self < op.end - op.begin;
  entry.longest = {self, op.cause.blamed(), holds_ops && op_class.kind != OpKind::data_loader};
}

Outliers::Difference Outliers::difference_of(const Total& entry) const {
  const auto slow = static_cast<std::int64_t>(slow_.size());
  const auto usual = static_cast<std::int64_t>(steps_.measured()) - slow;
  Difference difference{
      .op = entry.total != nullptr ? entry.total->name : "",
      .extra = (entry.time[1] / slow) - (entry.time[0] / usual),
      .calls = static_cast<double>(entry.calls[1]) / static_cast<double>(slow),
      .usual_calls = static_cast<double>(entry.calls[0]) / static_cast<double>(usual)};
  if (!entry.longest.is_between_ops || difference.calls > 2 * difference.usual_calls)
    difference.line = SourceLocation::of(sources_, entry.longest.stack);
  return difference;
}

std::vector<Outliers::Difference> Outliers::differences(const HostSteps& host) const {
  if (slow_.empty()) return {};
  Total outside;
  for (std::size_t step = 0; step < steps_.size(); ++step) {
    if (steps_.is_warm_up(step)) continue;
    outside.time[is_slow_[step] ? 1 : 0] +=
        std::max(trace::Time{}, times_.steps[step].length - host.totals_of(step).in_ops);
  }

  std::vector<Difference> all{difference_of(outside)};
  for (const Total& entry : by_op_) {
    if (entry.total != nullptr) all.push_back(difference_of(entry));
  }
  const trace::Time least = excess_ / static_cast<std::int64_t>(10 * slow_.size());
  std::erase_if(all, [&](const Difference& difference) { return difference.extra < least; });
  keep_top(all, kMostDifferences, &Difference::extra);
  return all;
}

}  // namespace optap::tools
