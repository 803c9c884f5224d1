#include "tools/report/document.hpp"

#include <fmt/format.h>

#include "tools/report/embedded_html.hpp"
#include "tools/report/json_budget.hpp"
#include "tools/report/steps.hpp"

namespace optap::report {
namespace {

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

}  // namespace

std::vector<trace::EventSink*> Document::sinks(const tools::StepTimes& times) {
  std::vector<trace::EventSink*> all{&flames_, &memory_, &sources_};
  for (const ReportTimeline::Interval& interval : intervals_of(times))
    all.push_back(&timelines_.emplace_back(interval));
  return all;
}

std::string Document::html(std::string_view summary_json, const tools::StepTimes& times) const {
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
  return fmt::format("{}{}{}", kPageBeforeData, embedded(data.line()).text, kPageAfterData);
}

}  // namespace optap::report
