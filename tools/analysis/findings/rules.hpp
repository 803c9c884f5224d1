#pragma once

#include <optional>
#include <vector>

#include "tools/analysis/evidence/outliers.hpp"
#include "tools/analysis/evidence/recompiles.hpp"
#include "tools/analysis/findings/finding.hpp"
#include "tools/analysis/steps/host_steps.hpp"
#include "tools/analysis/totals/gpu_totals.hpp"

namespace optap::tools {

/// How much of the main process's GPU work the trace holds.
enum class GpuCoverage : std::uint8_t {
  whole,
  lost_records,  ///< Single records are missing, so no one gap proves anything.
  partial,       ///< A stretch or a kind of work is missing, so the idle time is unknown.
};

/// What the events of the main process, and of its DataLoaders' workers, have shown.
struct Evidence {
  Evidence(const StepTimes& step_times, const StepIndex& step_index,
           const trace::SourceMap* source_map);

  const StepTimes& times;
  const StepIndex& steps;
  const trace::SourceMap* sources;
  HostSteps host;
  Recompiles compilations;
  Outliers outliers;
  CostAttribution host_copies;
  CostAttribution gpu_copies;
  std::optional<GpuTotals::DeviceCosts> gpu;
  trace::Time extent{};  ///< Stands for the length of the step in a run that has none.
  // What is missing from a record looks like idleness.
  bool lacks_ops = false;
  GpuCoverage gpu_coverage = GpuCoverage::whole;

  [[nodiscard]] trace::Time length_of(std::size_t step) const {
    return steps.has_steps() ? times.steps[step].length : extent;
  }
  [[nodiscard]] GpuParts gpu_parts_of(std::size_t step) const;
};

Breakdown breakdown_of(const Evidence& evidence);

/// The costliest first.
std::vector<Finding> findings_of(Evidence& evidence);

}  // namespace optap::tools
