#include "tools/report/steps.hpp"

#include <algorithm>
#include <span>

namespace optap::report {
namespace {

using tools::StepTime;

constexpr std::size_t kMostGroups = 400;

text::JsonObject group_json(std::span<const StepTime> steps) {
  std::vector<StepTime> sorted(steps.begin(), steps.end());
  std::ranges::sort(sorted, {}, &StepTime::length);
  const trace::Time median =
      (sorted[(sorted.size() - 1) / 2].length + sorted[sorted.size() / 2].length) / 2;
  return text::JsonObject()
      .add("number", steps.front().number)
      .add("last", steps.back().number)
      .add("count", steps.size())
      .add("least_ns", sorted.front().length.count())
      .add("median_ns", median.count())
      .add("most_ns", sorted.back().length.count())
      .add("slowest", sorted.back().number);
}

}  // namespace

std::vector<ReportTimeline::Interval> intervals_of(const tools::StepTimes& times) {
  if (times.steps.empty()) return {{.role = "run"}};
  std::vector<ReportTimeline::Interval> intervals;
  const auto add = [&](std::string_view role, const StepTime& step) {
    if (std::ranges::count(intervals, step.begin, &ReportTimeline::Interval::begin) == 0)
      intervals.push_back({role, step.begin, step.begin + step.length, step.number});
  };
  // The first step warms up, so it is often the slowest and tells little of the others.
  const auto later = std::span(times.steps).subspan(times.steps.size() > 1 ? 1 : 0);
  add("typical", std::ranges::min(times.steps, {}, [&](const StepTime& step) {
        return std::pair(std::chrono::abs(step.length - times.median), step.length);
      }));
  add("slowest", std::ranges::max(times.steps, {}, &StepTime::length));
  add("slowest_later", std::ranges::max(later, {}, &StepTime::length));
  return intervals;
}

text::Json step_groups(const tools::StepTimes& times) {
  const std::size_t size = (times.steps.size() + kMostGroups - 1) / kMostGroups;
  std::vector<std::span<const StepTime>> groups;
  for (std::span rest(times.steps); !rest.empty(); rest = rest.subspan(groups.back().size()))
    groups.push_back(rest.first(std::min(size, rest.size())));
  return text::json_rows(groups, group_json);
}

}  // namespace optap::report
