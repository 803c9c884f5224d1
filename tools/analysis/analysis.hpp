#pragma once

#include <vector>

#include "tools/analysis/breakdown.hpp"
#include "tools/analysis/finding.hpp"
#include "tools/analysis/gpu_totals.hpp"
#include "tools/analysis/memory_peaks.hpp"
#include "tools/analysis/op_totals.hpp"
#include "tools/analysis/origin_totals.hpp"
#include "tools/analysis/step_times.hpp"

namespace optap::tools {

/// What a pass over a run's events has found.
struct Analysis {
  StepTimes steps;
  std::vector<Finding> findings;  ///< The costliest first.
  Breakdown breakdown;
  OpRanking ops;
  std::vector<ShapeTotal> shapes;
  GpuReport gpu;
  OriginReport origins;
  std::vector<MemoryPeak> memory;
};

}  // namespace optap::tools
