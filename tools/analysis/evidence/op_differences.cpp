#include "tools/analysis/evidence/op_differences.hpp"

#include <algorithm>

#include "tools/analysis/base/top_k.hpp"

namespace optap::tools {
namespace {

constexpr std::size_t kMostDifferences = 3;
// These three bound the memory. The slowest outliers stand for the rest.
constexpr std::size_t kMostComparedClasses = 64;
constexpr std::size_t kMostComparedOutliers = 256;
constexpr std::size_t kMostComparedOps = 1 << 12;

}  // namespace

void OpDifferences::Timed::add(const Timed& more) {
  const trace::Time sum = time + more.time;
  if (more.longest > longest) *this = more;
  time = sum;
}

OpDifferences::Total& OpDifferences::Group::total_of(const OpTotal& op) {
  if (op.number >= by_op.size()) by_op.resize(op.number + 1);
  by_op[op.number].total = &op;
  return by_op[op.number];
}

OpDifferences::OpDifferences(const StepTimes& times, const StepIndex& steps,
                             const StepPattern& pattern, const HostSteps& host,
                             const trace::SourceMap* sources)
    : times_(times), steps_(steps), pattern_(pattern), host_(host), sources_(sources) {
  if (pattern.outliers.empty() && !pattern.change) return;
  first_outlier_ =
      static_cast<std::uint16_t>(2 * std::min(pattern.paces().size(), kMostComparedClasses));
  groups_.resize(first_outlier_ + std::min(pattern.outliers.size(), kMostComparedOutliers));
  group_of_ = for_each_step(steps.size(), [&](std::size_t step) { return usual_group_of(step); });
  if (steps.is_warm_up(0)) group_of_[0] = kNoGroup;
  std::uint16_t next = first_outlier_;
  for (const std::size_t step : pattern.outliers)
    group_of_[step] = next < groups_.size() ? next++ : kNoGroup;
  for (std::size_t step = 0; step < steps.size(); ++step) {
    if (group_of_[step] != kNoGroup) groups_[group_of_[step]].steps.push_back(step);
  }
}

std::uint16_t OpDifferences::usual_group_of(std::size_t step) const {
  const std::size_t group =
      (2 * pattern_.class_of(step)) + (pattern_.is_after_change(step) ? 1 : 0);
  return group < first_outlier_ ? static_cast<std::uint16_t>(group) : kNoGroup;
}

void OpDifferences::end_pause(const trace::Op& op, const OpClass& op_class) {
  if (op_class.is_range && op_class.kind != OpKind::data_loader) return;
  LatestOp& latest = latest_.try_emplace(op.thread.tid, LatestOp{op.begin}).first->second;
  // A thread that waits for a backward pass on another is in no pause.
  const trace::Time begin = std::max(latest.end, backward_end_);
  if (op.begin - begin >= kShortestStall / 2) {
    steps_.spread(begin, op.begin, [&](std::size_t step, trace::Time time) {
      if (group_of_[step] < first_outlier_ || group_of_[step] == kNoGroup) return;
      Pause& longest = groups_[group_of_[step]].longest_pauses[op.thread.tid];
      if (time > longest.time) longest = {time, latest.stack, op.cause.stack};
    });
  }
  latest.end = op.end;
  if (latest.stack != op.cause.stack) latest.stack = op.cause.stack;
  if (op_class.in_backward) backward_end_ = op.end;
}

Pause OpDifferences::longest_pause(std::span<const std::size_t> steps) const {
  Pause longest;
  for (const std::size_t step : steps) {
    if (group_of_[step] == kNoGroup) continue;
    const auto& pauses = groups_[group_of_[step]].longest_pauses;
    const auto found = pauses.find(host_.tid_of(step));
    if (found != pauses.end() && found->second.time > longest.time) longest = found->second;
  }
  return longest;
}

void OpDifferences::count(const trace::Op& op, const OpClass& op_class, const OpTotal& total,
                          std::size_t step, trace::Time self) {
  if (group_of_[step] == kNoGroup || total.number >= kMostComparedOps) return;
  Total& entry = groups_[group_of_[step]].total_of(total);
  if (!op_class.reenters) ++entry.calls;
  entry.host.time += self;
  if (self <= entry.host.longest) return;
  const bool holds_ops = op_class.is_range && self < op.end - op.begin;
  entry.host = {entry.host.time, self, op.cause.blamed(),
                holds_ops && op_class.kind != OpKind::data_loader};
}

void OpDifferences::add(const trace::GpuActivity& work, const OpTotal& total) {
  if (groups_.empty() || total.number >= kMostComparedOps) return;
  const std::optional<std::size_t> step = steps_.at(work.called());
  if (!step || group_of_[*step] == kNoGroup) return;
  const trace::Time time = work.end - work.begin;
  groups_[group_of_[*step]].total_of(total).gpu.add({time, time, work.blamed()});
}

trace::Time OpDifferences::outside_ops(const Group& group) const {
  trace::Time sum{};
  for (const std::size_t step : group.steps)
    sum += std::max(trace::Time{}, times_.steps[step].length - host_.totals_of(step).in_ops);
  return sum / std::ssize(group.steps);
}

std::vector<OpDifferences::Difference> OpDifferences::compare(const Group& slow, const Group& usual,
                                                              bool on_gpu) const {
  if (slow.steps.empty() || usual.steps.empty()) return {};
  const auto side = on_gpu ? &Total::gpu : &Total::host;
  const auto mean_calls = [](const Total& total, const Group& group) {
    return static_cast<double>(total.calls) / static_cast<double>(group.steps.size());
  };
  std::vector<Difference> all;
  if (!on_gpu)
    all.push_back({.extra = outside_ops(slow) - outside_ops(usual), .usual = outside_ops(usual)});
  for (const Total& entry : slow.by_op) {
    if (entry.total == nullptr) continue;
    const std::size_t number = entry.total->number;
    const Total other = number < usual.by_op.size() ? usual.by_op[number] : Total{};
    const trace::Time usual_time = (other.*side).time / std::ssize(usual.steps);
    Difference& difference = all.emplace_back(
        Difference{entry.total->name, ((entry.*side).time / std::ssize(slow.steps)) - usual_time,
                   usual_time, mean_calls(entry, slow), mean_calls(other, usual)});
    if (!(entry.*side).is_between_ops || difference.calls > 2 * difference.usual_calls)
      difference.line = SourceLocation::of(sources_, (entry.*side).stack);
  }
  trace::Time extra{};
  for (const Difference& difference : all) extra += difference.extra;
  std::erase_if(all, [&](const Difference& difference) {
    return difference.extra <= std::max(extra / 10, trace::Time{});
  });
  keep_top(all, kMostDifferences, &Difference::extra);
  return all;
}

std::vector<OpDifferences::Difference> OpDifferences::of_outliers(
    std::span<const std::size_t> steps, bool on_gpu) const {
  Group slow;
  for (const std::size_t step : steps) {
    if (group_of_[step] == kNoGroup || pattern_.class_of(step) != pattern_.class_of(steps.front()))
      continue;
    slow.steps.push_back(step);
    for (const Total& more : groups_[group_of_[step]].by_op) {
      if (more.total == nullptr) continue;
      Total& sum = slow.total_of(*more.total);
      sum.calls += more.calls;
      sum.host.add(more.host);
      sum.gpu.add(more.gpu);
    }
  }
  const std::uint16_t usual = usual_group_of(steps.front());
  return usual != kNoGroup ? compare(slow, groups_[usual], on_gpu) : std::vector<Difference>();
}

std::vector<OpDifferences::Difference> OpDifferences::of_change(bool on_gpu) const {
  return compare(groups_.at(1), groups_.at(0), on_gpu);
}

}  // namespace optap::tools
