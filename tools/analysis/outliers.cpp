#include "tools/analysis/outliers.hpp"

#include <algorithm>

#include "tools/analysis/ranking.hpp"

namespace optap::tools {
namespace {

constexpr std::size_t kFewestComparedSteps = 5;
/// The scheduler alone takes a short step's processor away for about this long.
constexpr std::chrono::milliseconds kLeastExcess{20};
constexpr std::size_t kMostDifferences = 3;

}  // namespace

Outliers::Outliers(const StepTimes& times, const StepIndex& steps, const trace::SourceMap* sources)
    : times_(times),
      steps_(steps),
      sources_(sources),
      median_(times.median),
      is_slow_(steps.size()) {
  if (steps.judged() < kFewestComparedSteps) return;
  for (std::size_t step = 0; step < steps.size(); ++step) {
    const trace::Time excess = times.steps[step].length - median_;
    if (steps.is_warm_up(step) || excess <= std::max<trace::Time>(median_, kLeastExcess)) continue;
    is_slow_[step] = true;
    slow_.push_back(step);
    excess_ += excess;
  }
  keep_top(slow_, slow_.size(), [&](std::size_t step) { return times.steps[step].length; });
}

void Outliers::count(const trace::Op& op, const OpTotal& total, std::size_t step,
                     trace::Time pause) {
  if (total.number >= by_op_.size()) by_op_.resize(total.number + 1);
  Tally& tally = by_op_[total.number];
  const std::size_t side = is_slow_[step] ? 1 : 0;
  tally.total = &total;
  ++tally.calls[side];
  tally.time[side] += op.self;
  if (side == 0) return;
  if (op.self > tally.longest.time) tally.longest = {op.self, op.cause.blamed()};
  if (pause <= trace::Time{}) return;
  if (Longest& longest = pauses_[op.thread.tid]; pause > longest.time)
    longest = {pause, op.cause.stack};
}

Outliers::Difference Outliers::difference_of(const Tally& tally) const {
  const auto slow = static_cast<std::int64_t>(slow_.size());
  const auto usual = static_cast<std::int64_t>(steps_.judged()) - slow;
  return {.op = tally.total != nullptr ? tally.total->name : "",
          .extra = (tally.time[1] / slow) - (tally.time[0] / usual),
          .calls = static_cast<double>(tally.calls[1]) / static_cast<double>(slow),
          .usual_calls = static_cast<double>(tally.calls[0]) / static_cast<double>(usual),
          .line = Blame::of(sources_, tally.longest.stack)};
}

std::vector<Outliers::Difference> Outliers::differences(const HostSteps& host) const {
  if (slow_.empty()) return {};
  Tally outside;
  for (std::size_t step = 0; step < steps_.size(); ++step) {
    if (steps_.is_warm_up(step)) continue;
    outside.time[is_slow_[step] ? 1 : 0] +=
        std::max(trace::Time{}, times_.steps[step].length - host.account_of(step).in_ops());
  }
  if (const auto pause = pauses_.find(host.stepping_tid()); pause != pauses_.end())
    outside.longest = pause->second;

  std::vector<Difference> all{difference_of(outside)};
  for (const Tally& tally : by_op_) {
    if (tally.total != nullptr) all.push_back(difference_of(tally));
  }
  const trace::Time least = excess_ / static_cast<std::int64_t>(10 * slow_.size());
  std::erase_if(all, [&](const Difference& difference) { return difference.extra < least; });
  keep_top(all, kMostDifferences, &Difference::extra);
  return all;
}

}  // namespace optap::tools
