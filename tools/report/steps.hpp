#pragma once

#include <vector>

#include "formats/base/json_writer.hpp"
#include "tools/analysis/steps/step_times.hpp"
#include "tools/report/timeline.hpp"

namespace optap::report {

/// Returns the steps that get a timeline, or else the whole run.
std::vector<ReportTimeline::Interval> intervals_of(const tools::StepTimes& times);

/// Puts all steps in a few hundred groups of neighbours, with the extremes and the median of each.
text::Json step_groups(const tools::StepTimes& times);

}  // namespace optap::report
