/// What one input of a diff spent its steps on.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tools/diff/lost_steps.hpp"
#include "tools/processor/job/job_loader.hpp"
#include "tools/processor/process_run.hpp"
#include "tools/terminal/console.hpp"

namespace optap::tools {

/// The self time of ops by name and by innermost module, and that of GPU work likewise.
enum class DiffTable : std::uint8_t { ops, modules, kernels, gpu_modules };
inline constexpr std::size_t kDiffTables = 4;

/// optap names a submodule by its path, and torch.profiler as "Class_N".
enum class ModuleNames : std::uint8_t { none, numbers, paths };

/// Memory allows a row the times of only so many steps, which are enough to find a typical one.
inline constexpr std::size_t kMostSampledSteps = 500;

struct StepSeries {
  std::vector<double> times;  ///< Nanoseconds in each sampled step.
  std::uint64_t calls = 0;    ///< This and the next are of all compared steps.
  double total = 0;
};

struct PartSeries {
  std::string_view name;
  std::vector<double> times;  ///< Nanoseconds in each compared step.
};

struct StepProfile {
  std::string run;
  std::uint32_t rank = 0;
  bool is_distributed = false;
  std::uint64_t steps = 0;  ///< That the input has.
  /// Of the compared steps. With none, the whole run or its unfinished step stands for one.
  std::vector<std::uint64_t> numbers;
  std::vector<double> lengths;
  std::vector<double> gaps;  ///< Since the end of the step before, where that is compared too.
  std::vector<PartSeries> host_parts;
  std::vector<PartSeries> gpu_parts;  ///< Empty without GPU work.
  std::array<std::map<std::string, StepSeries>, kDiffTables> tables;
  ModuleNames module_names = ModuleNames::none;
  std::vector<collector::Diagnostic> diagnostics;
  StepLosses losses;

  /// Each step's length with its gap.
  [[nodiscard]] std::vector<double> periods() const;
  [[nodiscard]] std::size_t sampled_steps() const {
    return std::min(lengths.size(), kMostSampledSteps);
  }
  [[nodiscard]] double per_step(double total) const {
    return total / static_cast<double>(lengths.size());
  }
  /// "cap", or "cap, rank 3"
  [[nodiscard]] std::string label(const std::filesystem::path& input) const;
};

/// Reads `job.ranks[index]`. Without `steps`, all count but the job's first. Throws if there is
/// nothing to compare.
StepProfile read_profile(const Job& job, std::size_t index,
                         const std::optional<std::string>& step_marker,
                         const std::optional<StepRange>& steps, Progress& progress);

}  // namespace optap::tools
