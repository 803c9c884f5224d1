/// Reads a job, and keeps all that a summary of it shows.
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

/// One rank is shown in full. Of the others only a row, their problems and their collectives are
/// kept.
struct Summary {
  JobSummary job;
  collector::RunStats stats;
  std::optional<StepRange> steps;  ///< What the counts and the analysis are limited to.
  EventCounts counts;
  Analysis analysis;
  std::optional<Failure> failure;  ///< Of any rank, and whatever steps are read.
};

/// Gives further sinks for the events of the shown rank. It is called once, on any thread.
using ExtraSinks = std::function<std::vector<trace::EventSink*>(const StepTimes&)>;

/// Each table keeps its `top` rows.
Summary read_summary(const InputOptions& input, std::size_t top, const ExtraSinks& more = {});

}  // namespace optap::tools
