#pragma once

#include <cstddef>
#include <deque>
#include <string>
#include <vector>

#include "tools/analysis/steps/step_times.hpp"
#include "tools/report/flame_tree.hpp"
#include "tools/report/generated_code.hpp"
#include "tools/report/memory_curves.hpp"
#include "tools/report/timeline.hpp"

namespace optap::report {

/// The summary's tables get this many rows.
inline constexpr std::size_t kTopRows = 200;
/// More steps would not have a pixel each, and are shown in groups.
inline constexpr std::size_t kMostSingleSteps = 1000;

/// Gathers what a report shows beyond the summary, and makes the page of both. The `report` command
/// owns it. The thread that reads the shown rank fills its sinks, and then the page is made.
class Document {
 public:
  /// Call it once, and give the sinks the events of the run that has these steps.
  std::vector<trace::EventSink*> sinks(const tools::StepTimes& times);

  /// The page stays under 5 MB, whatever it is given.
  [[nodiscard]] std::string html(const text::Json& summary_json,
                                 const tools::StepTimes& times) const;

 private:
  FlameGraphs flames_;
  std::deque<ReportTimeline> timelines_;
  MemoryCurves memory_;
  GeneratedCode sources_;
};

}  // namespace optap::report
