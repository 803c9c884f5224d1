#include "tools/report/document.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <span>

#include "tools/report/embedded_html.hpp"
#include "tools/report/json_budget.hpp"

namespace optap::report {
namespace {

using tools::StepTime;

// Each part leaves out detail until it fits its own budget.
constexpr std::size_t kSummaryBytes = 1'200'000;
constexpr std::size_t kHostFlameBytes = 650'000;
constexpr std::size_t kGpuFlameBytes = 250'000;
constexpr std::size_t kTimelineBytes = 1'800'000;
constexpr std::size_t kMemoryBytes = 200'000;
constexpr std::size_t kSourceBytes = 450'000;
/// This covers the page itself and the groups of steps.
constexpr std::size_t kOtherBytes = 250'000;
static_assert(kSummaryBytes + kHostFlameBytes + kGpuFlameBytes + kTimelineBytes + kMemoryBytes +
                  kSourceBytes + kOtherBytes <
              5'000'000);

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

/// Returns the steps that get a timeline, or else the whole run.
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

/// Puts all steps in a few hundred groups of neighbours, with the extremes and the median of each.
text::Json step_groups(const tools::StepTimes& times) {
  const std::size_t size = (times.steps.size() + kMostGroups - 1) / kMostGroups;
  std::vector<std::span<const StepTime>> groups;
  for (std::span rest(times.steps); !rest.empty(); rest = rest.subspan(groups.back().size()))
    groups.push_back(rest.first(std::min(size, rest.size())));
  return text::json_rows(groups, group_json);
}

}  // namespace

std::vector<trace::EventSink*> Document::sinks(const tools::StepTimes& times) {
  std::vector<trace::EventSink*> all{&flames_, &memory_, &sources_};
  for (const ReportTimeline::Interval& interval : intervals_of(times))
    all.push_back(&timelines_.emplace_back(interval));
  return all;
}

std::string Document::html(const text::Json& summary_json, const tools::StepTimes& times) const {
  const Abridged summary = abridged(summary_json, kSummaryBytes);
  const bool has_groups = times.steps.size() > std::min(summary.most_items, kMostSingleSteps);
  std::vector<text::Json> timelines;
  timelines.reserve(timelines_.size());
  for (const ReportTimeline& timeline : timelines_)
    timelines.push_back(timeline.json(kTimelineBytes / timelines_.size()));

  text::JsonObject data;
  data.add("summary", summary.json)
      .add("top", kTopRows)
      .add("step_count", times.steps.size())
      .add("step_groups", has_groups ? std::optional(step_groups(times)) : std::nullopt)
      .add("host_flame", flames_.host().json(kHostFlameBytes))
      .add("gpu_flame", flames_.gpu().json(kGpuFlameBytes))
      .add("timelines", timelines)
      .add("memory", memory_.json(kMemoryBytes))
      .add("sources", sources_.json(kSourceBytes));
  return fmt::format("{}{}{}", kPageBeforeData, embedded(data.line()).value, kPageAfterData);
}

}  // namespace optap::report
