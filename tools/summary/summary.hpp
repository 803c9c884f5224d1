#pragma once

#include <cstddef>
#include <functional>
#include <vector>

#include "collector/scan/run_stats.hpp"
#include "tools/analysis/analyzer.hpp"
#include "tools/analysis/failure.hpp"
#include "tools/processor/job/job_loader.hpp"
#include "tools/summary/job_summary.hpp"

namespace optap::tools {

/// Holds all that a summary shows of a job. One rank is shown in full. Of the others only a row,
/// their diagnostics and their collectives are kept.
struct Summary {
  JobSummary job;
  collector::RunStats stats;
  std::optional<StepRange> steps;  ///< The counts and the analysis cover only these.
  EventCounts counts;
  Analysis analysis;
  std::optional<Failure> failure;  ///< It may be of any rank and any step.
};

/// Gives further sinks for the events of the shown rank. It is called once, on any thread.
using ExtraSinks = std::function<std::vector<trace::EventSink*>(const StepTimes&)>;

/// Each table keeps its `top` rows.
Summary read_summary(const InputOptions& input, std::size_t top, const ExtraSinks& more = {});

}  // namespace optap::tools
