#pragma once

#include <optional>

#include "tools/analysis/evidence/allocator_calls.hpp"
#include "tools/analysis/evidence/memory_trend.hpp"
#include "tools/analysis/evidence/op_differences.hpp"
#include "tools/analysis/evidence/recompiles.hpp"
#include "tools/analysis/evidence/step_outlines.hpp"
#include "tools/analysis/samples/sampled_steps.hpp"
#include "tools/analysis/steps/host_steps.hpp"
#include "tools/analysis/totals/gpu_totals.hpp"
#include "tools/analysis/totals/step_work.hpp"

namespace optap::tools {

/// Says how much of the main process's GPU work the trace holds.
enum class GpuCoverage : std::uint8_t {
  whole,
  lost_records,  ///< Single records are missing, so no one gap proves anything.
  partial,       ///< A stretch or a kind of work is missing, so the idle time is unknown.
};

/// Holds all that was measured of the main process and of those that it started. The `Analyzer`
/// owns it and fills it as the events come. The rules of the findings then only read it.
struct Evidence {
  const StepTimes& times;
  const StepIndex& steps;
  const trace::SourceMap* sources;
  GpuCoverage gpu_coverage = GpuCoverage::whole;
  const StepPattern& pattern;
  std::size_t outlined_step = 0;  ///< Its outline is kept, to compare with other ranks.
  HostSteps host{steps, sources};
  Recompiles compilations{steps, sources};
  OpDifferences differences{times, steps, pattern, host, sources};
  StepOutlines outlines{steps, pattern, outlined_step};
  StepWork work{steps};
  SampledSteps sampled{times, steps, host, sources};
  MemoryTrend memory{times, steps, sources};
  AllocatorCalls allocator{times, steps, sources};
  CostAttribution host_copies{steps, sources};
  CostAttribution gpu_copies{steps, sources};
  std::optional<GpuTotals::DeviceCosts> gpu;
  trace::Time extent{};    ///< This stands for the length of the step in a run that has none.
  bool lacks_ops = false;  ///< Some ops were dropped, and their time looks idle.

  /// The rules run in a fixed order, causes before symptoms. The findings so far have taken this
  /// much of each step, and of the GPU's idle time in it, which no later one may blame again.
  StepCosts blamed = StepCosts(steps.size());
  StepCosts blamed_idle = blamed;

  [[nodiscard]] bool has_all_gpu_work() const { return gpu && gpu_coverage == GpuCoverage::whole; }
  [[nodiscard]] trace::Time length_of(std::size_t step) const {
    return steps.has_steps() ? times.steps[step].length : extent;
  }
  /// Returns the length of all steps but the warm-up.
  [[nodiscard]] trace::Time measured_time() const;
  [[nodiscard]] GpuParts gpu_parts_of(std::size_t step) const;
  /// Places one kind of other processes' work in a step. It needs `gpu`.
  [[nodiscard]] OthersWork others_work(std::size_t step, trace::Time StepHealth::* whose) const;
  /// Returns for how long the host left the GPU without work, less what has been blamed already.
  /// Other processes may have used that time. It needs `gpu`.
  [[nodiscard]] trace::Time unblamed_idle(std::size_t step) const;
  /// Returns how much longer the GPU worked in each step than on what that step launched. A host
  /// that runs ahead has short steps, and makes up for them in the one that waits.
  [[nodiscard]] StepCosts gpu_backlog() const;
  [[nodiscard]] Breakdown breakdown() const;
};

}  // namespace optap::tools
