#include "tools/report/document.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <deque>
#include <span>

#include "tools/analysis/base/top_k.hpp"
#include "tools/report/embedded_html.hpp"
#include "tools/report/flame_tree.hpp"
#include "tools/report/generated_code.hpp"
#include "tools/report/json_budget.hpp"
#include "tools/report/memory_curves.hpp"
#include "tools/report/timeline.hpp"
#include "tools/summary/history_summary.hpp"
#include "tools/summary/json.hpp"
#include "tools/terminal/console.hpp"

namespace optap::report {
namespace {

using tools::StepTime;

// Each part leaves out detail until it fits its own budget.
constexpr std::size_t kSummaryBytes = 1'200'000;
constexpr std::size_t kHostFlameBytes = 650'000;
constexpr std::size_t kGpuFlameBytes = 250'000;
constexpr std::size_t kTimelineBytes = 1'800'000;
constexpr std::size_t kMemoryBytes = 330'000;
constexpr std::size_t kSourceBytes = 450'000;
/// This covers the page itself and the groups of steps.
constexpr std::size_t kOtherBytes = 250'000;
static_assert(kSummaryBytes + kHostFlameBytes + kGpuFlameBytes + kTimelineBytes + kMemoryBytes +
                  kSourceBytes + kOtherBytes <
              5'000'000);

/// More steps would not have a pixel each, and are shown in groups.
constexpr std::size_t kMostSingleSteps = 1000;
constexpr std::size_t kMostGroups = 400;
constexpr std::size_t kMostFindingTimelines = 5;

text::JsonObject group_json(std::span<const capture::HistoryRow> rows,
                            const collector::StepSpans& with_ops) {
  const auto [fastest, slowest] = std::ranges::minmax(rows, {}, &capture::HistoryRow::mean);
  std::uint64_t count = 0;
  for (const capture::HistoryRow& row : rows) count += row.count;
  const bool has_ops = std::ranges::any_of(with_ops, [&](const auto& span) {
    return span.first < rows.back().end() && span.second >= rows.front().first;
  });
  return text::JsonObject()
      .add("number", rows.front().first)
      .add("last", rows.back().end() - 1)
      .add("count", count)
      .add("least_ns", fastest.mean())
      .add("median_ns", capture::median_step(rows))
      .add("most_ns", slowest.mean())
      .add("slowest", slowest.first)
      .add("has_ops", has_ops);
}

/// Returns the steps that get a timeline, or else the whole run.
std::vector<ReportTimeline::Interval> intervals_of(const tools::Summary& summary) {
  const tools::Analysis& analysis = summary.analysis;
  const tools::StepTimes& times = analysis.steps;
  if (times.steps.empty()) return {{.role = "run"}};
  std::vector<ReportTimeline::Interval> intervals;
  const auto add = [&](std::string_view role, const StepTime& step) {
    if (std::ranges::count(intervals, step.begin, &ReportTimeline::Interval::begin) == 0)
      intervals.push_back({role, step.begin, step.begin + step.length, step.number});
  };
  const auto add_number = [&](std::string_view role, std::optional<std::uint64_t> number) {
    const auto step = std::ranges::find(times.steps, number, &StepTime::number);
    if (step != times.steps.end()) add(role, *step);
  };
  add_number("typical", analysis.typical_step);
  add("slowest", times.slowest);
  // The typical step is of one kind only.
  for (const tools::StepTotal& kind : analysis.kinds.by_kind) {
    const auto step = std::ranges::min_element(times.steps, {}, [&](const StepTime& one) {
      return std::pair(one.form.kind != kind.kind, std::chrono::abs(one.length - kind.lengths.p50));
    });
    const auto typical = std::ranges::find(times.steps, analysis.typical_step, &StepTime::number);
    if (typical != times.steps.end() && step->form.kind == kind.kind &&
        typical->form.kind != kind.kind)
      add(name_of(kind.kind), *step);
  }
  // The first step warms up, so it is often the slowest and tells little of the others.
  const auto later = std::span(times.steps).subspan(times.steps.size() > 1 ? 1 : 0);
  add("slowest_later", std::ranges::max(later, {}, &StepTime::length));
  for (const tools::Finding& finding :
       std::span(analysis.findings)
           .first(std::min(analysis.findings.size(), kMostFindingTimelines)))
    add_number("finding", finding.worst_step);
  std::vector<const capture::Incident*> worst;
  worst.reserve(summary.incidents.size());
  for (const capture::Incident& incident : summary.incidents) worst.push_back(&incident);
  tools::keep_top(worst, kMostFindingTimelines, &capture::Incident::severity);
  for (const capture::Incident* const incident : worst) add_number("incident", incident->step);
  return intervals;
}

/// Puts all steps in a few hundred groups of neighbours, with the extremes and the median of each.
text::Json step_groups(std::span<const capture::HistoryRow> rows, std::uint64_t steps,
                       const collector::StepSpans& with_ops) {
  const std::uint64_t size = (steps + kMostGroups - 1) / kMostGroups;
  std::vector<std::span<const capture::HistoryRow>> groups;
  for (std::uint64_t grouped = 0; !rows.empty(); rows = rows.subspan(groups.back().size())) {
    std::size_t taken = 0;
    for (const std::uint64_t end = ((grouped / size) + 1) * size;
         taken < rows.size() && grouped < end;)
      grouped += rows[taken++].count;
    groups.push_back(rows.first(taken));
  }
  return text::json_rows(groups, [&](auto group) { return group_json(group, with_ops); });
}

/// Returns the start of each step, or of every few, as [number, time].
std::vector<std::array<std::int64_t, 2>> step_marks(const tools::StepTimes& times) {
  const std::size_t distance = 1 + (times.steps.size() / kMostGroups);
  std::vector<std::array<std::int64_t, 2>> marks;
  for (std::size_t index = 0; index < times.steps.size(); index += distance) {
    const StepTime& step = times.steps[index];
    marks.push_back({static_cast<std::int64_t>(step.number), step.begin.count()});
  }
  return marks;
}

}  // namespace

std::string make_page(tools::Summary summary) {
  // A report is passed around, and the arguments of a request may be its prompt.
  for (tools::RangeRow& row : summary.analysis.ranges) {
    for (tools::SlowRange& range : row.slowest) range.arguments.clear();
  }
  FlameGraphs flames;
  MemoryCurves memory(summary.analysis.memory);
  GeneratedCode sources;
  std::deque<ReportTimeline> timelines;
  std::vector<trace::EventSink*> sinks{&flames, &memory, &sources};
  for (const ReportTimeline::Interval& interval : intervals_of(summary))
    sinks.push_back(&timelines.emplace_back(interval));
  const capture::RunFiles& files = summary.job.job.ranks[summary.shown].files;
  tools::Progress progress("drawing", files.bytes);
  if (summary.has_read_ops) {
    tools::process_run(files, summary.stats,
                       {.steps = summary.steps, .progress = progress.second_pass()}, sinks);
  }

  // The JSON of a million steps would take a gigabyte to make, only to be left out.
  text::Json first_steps{.kind = text::Json::Kind::list};
  tools::for_each_step_json(summary, kMostSingleSteps, [&](std::string_view step) {
    first_steps.items.push_back({std::string(step)});
  });
  const Abridged shown = abridged(tools::summary_json(summary, first_steps), kSummaryBytes);
  const tools::StepTimes& times = summary.analysis.steps;
  const bool has_history = summary.history.has_value();
  const std::vector<capture::HistoryRow> rows =
      has_history ? std::move(summary.history->rows)
                  : tools::rows_of(times, summary.analysis.breakdown);
  const std::uint64_t steps = has_history ? summary.history->steps : times.steps.size();
  const bool has_groups = steps > std::min({shown.most_items, kMostSingleSteps, rows.size()});

  text::JsonObject data;
  data.add("summary", shown.json)
      .add("top", kTopRows)
      .add("step_count", steps)
      .add("step_groups",
           has_groups ? std::optional(step_groups(rows, steps, summary.stats.steps_with_ops()))
                      : std::nullopt)
      .add("step_marks", step_marks(times))
      .add("host_flame", flames.host().json(kHostFlameBytes))
      .add("gpu_flame", flames.gpu().json(kGpuFlameBytes))
      .add("timelines", text::json_rows(timelines,
                                        [&](const ReportTimeline& timeline) {
                                          return timeline.json(kTimelineBytes / timelines.size());
                                        }))
      .add("memory", memory.json(kMemoryBytes))
      .add("sources", sources.json(kSourceBytes));
  return fmt::format("{}{}{}", kPageBeforeData, embedded(data.line()).value, kPageAfterData);
}

}  // namespace optap::report
