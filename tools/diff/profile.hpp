/// What one input of a diff spent its steps on.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "collector/assemble/assemble.hpp"
#include "collector/assemble/job.hpp"

namespace optap::tools {

/// The self time of ops by name and by innermost module, and that of GPU work likewise.
enum class DiffTable : std::uint8_t { ops, modules, kernels, gpu_modules };
inline constexpr std::size_t kDiffTables = 4;

/// optap names a submodule by its path, and torch.profiler as "Class_N".
enum class ModuleNames : std::uint8_t { none, numbers, paths };

struct StepSeries {
  std::vector<double> times;  ///< Nanoseconds in each step.
  std::uint64_t calls = 0;    ///< In all of them.
};

struct StepProfile {
  std::string run;
  std::uint32_t rank = 0;
  bool is_distributed = false;
  std::uint64_t steps = 0;      ///< That the input has. With none, the whole run stands for one.
  std::vector<double> lengths;  ///< Of the steps that count.
  std::array<std::map<std::string, StepSeries>, kDiffTables> tables;
  ModuleNames module_names = ModuleNames::none;
  std::vector<collector::Problem> problems;
};

/// Without `steps`, all count but the job's first. Throws if there is nothing to compare.
StepProfile read_profile(const collector::Job& job, std::uint32_t rank,
                         const std::optional<std::string>& step_marker,
                         const std::optional<collector::StepRange>& steps);

}  // namespace optap::tools
