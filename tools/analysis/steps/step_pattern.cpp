#include "tools/analysis/steps/step_pattern.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>
#include <tuple>
#include <utility>

#include "collector/scan/step_changes.hpp"
#include "tools/analysis/base/series.hpp"
#include "tools/analysis/base/top_k.hpp"

namespace optap::tools {
namespace {

StepCosts lengths_of(const StepTimes& times, std::span<const std::size_t> steps) {
  return for_each_step(steps.size(),
                       [&](std::size_t index) { return times.steps[steps[index]].length; });
}

std::size_t nearest_to(trace::Time length, const StepTimes& times,
                       std::span<const std::size_t> steps) {
  return *std::ranges::min_element(steps, {}, [&](std::size_t step) {
    return std::chrono::abs(times.steps[step].length - length);
  });
}

/// Returns the steps of each class without the warm-up, the class with the most time first.
std::vector<std::vector<std::size_t>> steps_by_class(const StepTimes& times,
                                                     const StepIndex& steps) {
  std::map<trace::StepClass, std::vector<std::size_t>> by_class;
  for (std::size_t step = steps.size() - steps.measured(); step < steps.size(); ++step)
    by_class[times.steps[step].form.step_class()].push_back(step);
  std::vector<std::pair<trace::Time, std::vector<std::size_t>>> timed;
  for (auto& [step_class, members] : by_class) {
    const bool is_compared = members.size() >= collector::kFewestComparedSteps;
    const trace::Time time = is_compared ? sum_of(lengths_of(times, members)) : trace::Time{};
    timed.emplace_back(time, std::move(members));
  }
  keep_top(timed, timed.size(), [](const auto& one) { return one.first; });
  return for_each_step(timed.size(),
                       [&](std::size_t index) { return std::move(timed[index].second); });
}

}  // namespace

std::string step_noun(trace::StepClass step_class, bool has_other_classes) {
  if (!has_other_classes || step_class.kind == trace::StepKind::unknown) return "step";
  return fmt::format("{} step{}", name_of(step_class.kind),
                     step_class.size > 0 ? " of that size" : "");
}

StepPattern::StepPattern(const StepTimes& times, const StepIndex& steps) {
  if (!steps.has_steps()) {
    paces_.emplace_back();
    return;
  }
  const std::vector<std::vector<std::size_t>> classes = steps_by_class(times, steps);
  if (classes.size() > 1) classes_.resize(steps.size());
  look_for_change(times, classes[0]);
  for (const std::vector<std::size_t>& members : classes) add_pace(times, members);

  // The first step of a kind loads and tunes its kernels.
  std::set<trace::StepKind> kinds;
  for (std::size_t step = 0; step < steps.size(); ++step) {
    const StepTime& one = times.steps[step];
    const bool warms_up = kinds.insert(one.form.kind).second && times.steps[0].number == 0;
    if (!(warms_up && (step == 0 || times.are_calls)) &&
        classes[class_of(step)].size() >= collector::kFewestComparedSteps &&
        is_outlier(step, one.length - usual(step)))
      outliers.push_back(step);
  }
  keep_top(outliers, outliers.size(), [&](std::size_t step) { return times.steps[step].length; });
}

void StepPattern::look_for_change(const StepTimes& times, Steps members) {
  const StepCosts lengths = lengths_of(times, members);
  const std::optional<std::size_t> split = collector::find_slowdown(lengths);
  if (!split) return;
  change = members[*split];
  const std::span later = std::span(lengths).subspan(*split);
  const std::size_t third = later.size() / 3;
  keeps_slowing = ratio(median_of(later.last(third)), median_of(later.first(third))) >=
                  collector::kLeastSlowdown;
}

void StepPattern::add_pace(const StepTimes& times, Steps members) {
  const auto split = static_cast<std::size_t>(
      std::ranges::lower_bound(members, change.value_or(SIZE_MAX)) - members.begin());
  const auto pace_of = [&](Steps some) {
    if (some.size() < collector::kFewestComparedSteps) some = members;
    const trace::Time median =
        change || !classes_.empty() ? median_of(lengths_of(times, some)) : times.median;
    return std::pair(median, nearest_to(median, times, some));
  };
  Pace pace{times.steps[members[0]].form.step_class()};
  std::tie(pace.before, pace.typical_before) = pace_of(members.first(split));
  std::tie(pace.after, pace.typical) = pace_of(members.subspan(split));
  for (const std::size_t step : classes_.empty() ? Steps() : members)
    classes_[step] = static_cast<std::uint32_t>(paces_.size());
  paces_.push_back(pace);
}

bool StepPattern::is_outlier(std::size_t step, trace::Time excess) const {
  return capture::is_outlier(excess, usual(step));
}

}  // namespace optap::tools
