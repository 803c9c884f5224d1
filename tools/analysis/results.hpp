#pragma once

#include <vector>

#include "tools/analysis/base/breakdown.hpp"
#include "tools/analysis/findings/finding.hpp"
#include "tools/analysis/steps/step_times.hpp"
#include "tools/analysis/totals/gpu_totals.hpp"
#include "tools/analysis/totals/memory_peaks.hpp"
#include "tools/analysis/totals/op_totals.hpp"
#include "tools/analysis/totals/source_totals.hpp"

namespace optap::tools {

/// What a pass over a run's events has found.
struct Analysis {
  StepTimes steps;
  std::vector<Finding> findings;  ///< The costliest first.
  Breakdown breakdown;
  OpRanking ops;
  std::vector<ShapeTotal> shapes;
  GpuReport gpu;
  SourceReport by_source;
  std::vector<MemoryPeak> memory;
};

}  // namespace optap::tools
