#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tools/analysis/steps/step_times.hpp"
#include "tools/diff/kinds.hpp"
#include "tools/processor/job/job_loader.hpp"
#include "tools/processor/process_run.hpp"
#include "tools/terminal/console.hpp"

namespace optap::tools {

/// The tables hold the self time of ops by name and by innermost module, and GPU time likewise.
/// The last holds the sampled time of Python functions outside ops.
enum class DiffTable : std::uint8_t { ops, modules, kernels, gpu_modules, functions };
inline constexpr std::size_t kDiffTables = 5;

/// optap names a submodule by its path, and torch.profiler as "Class_N".
enum class ModuleNames : std::uint8_t { none, numbers, paths };

/// Memory allows a row the times of only so many steps, which are enough to find a typical one.
inline constexpr std::size_t kMostSampledSteps = 500;

/// Says what may have cost a rank some of its steps. Each member is a cause in words, or absent.
struct StepLosses {
  std::optional<std::string> within;   ///< The compared steps themselves may be wrong.
  std::optional<std::string> evicted;  ///< Whole steps are missing between the first and the last.
  std::optional<std::string> end;      ///< The job went on after its record ends.
  std::optional<std::string> failure;  ///< The job may have ended before its last step.
};

/// Returns nothing if no step is lost. `held` are the input's compared steps, and
/// `others` is how many the other input has.
std::optional<std::string> why_steps_are_lost(const StepLosses& losses,
                                              const collector::StepSpans& held, std::size_t others,
                                              const std::optional<StepRange>& range);

struct StepSeries {
  std::vector<double> times;  ///< Each sampled step has its nanoseconds here.
  std::uint64_t calls = 0;    ///< This and the next are of all compared steps.
  double total = 0;
};

struct PartSeries {
  std::string_view name;
  std::vector<double> times;  ///< Each compared step has its nanoseconds here.
};

inline std::string_view diff_name_of(std::string_view host_part) {
  return host_part == "other" ? "outside_ops" : host_part;
}

/// Says that a profile's steps come from the history.
struct WholeRunSteps {
  std::uint64_t compared = 0;
  StepTime slowest;
  collector::StepSpans held;
  bool is_paused = false;
  bool is_thinned = false;
};

/// Holds what one rank of one input spent its steps on.
struct StepProfile {
  std::string run;
  std::uint32_t rank = 0;
  bool is_distributed = false;
  std::uint64_t steps = 0;  ///< The input has this many, compared or not.
  collector::StepSource source = collector::StepSource::none;
  /// These steps are compared. With none, the whole run or its unfinished step stands for one.
  std::vector<std::uint64_t> numbers;
  std::optional<trace::StepClass> only;  ///< The steps of other classes were left out.
  LengthsByClass by_class;
  std::vector<double> lengths;
  std::vector<double> gaps;  ///< Each is the time since the compared step right before.
  std::vector<PartSeries> host_parts;
  std::vector<PartSeries> gpu_parts;  ///< It is empty without GPU work.
  std::vector<PartSeries> causes;     ///< It is empty without samples.
  std::array<std::map<std::string, StepSeries>, kDiffTables> tables;
  std::size_t table_steps = 0;  ///< The tables are of so many steps.
  std::optional<WholeRunSteps> whole_run;
  ModuleNames module_names = ModuleNames::none;
  std::vector<collector::Diagnostic> diagnostics;
  StepLosses losses;

  /// Returns each step's length with its gap.
  [[nodiscard]] std::vector<double> periods() const;
  [[nodiscard]] std::size_t sampled_steps() const {
    return std::min(table_steps, kMostSampledSteps);
  }
  [[nodiscard]] double per_step(double total) const {
    return total / static_cast<double>(table_steps);
  }
  [[nodiscard]] std::uint64_t compared_steps() const {
    return whole_run ? whole_run->compared : numbers.size();
  }
  [[nodiscard]] collector::StepSpans held_steps() const;
  /// Returns text such as "cap" or "cap, rank 3".
  [[nodiscard]] std::string label(const std::filesystem::path& input) const;
};

/// Completes a profile that so far says only whose it is. `play` gives the rank's events to sinks.
StepProfile profile_steps(StepProfile profile, const collector::RunStats& stats,
                          const std::optional<StepRange>& steps,
                          const std::function<void(std::span<trace::EventSink* const>)>& play);

/// Says which steps of a rank to read.
struct ProfileChoice {
  std::optional<std::string> step_marker;
  std::optional<StepRange> steps;  ///< Without them, all count but the job's first.
  bool of_whole_run = false;       ///< The steps come from the history if there is one.
  std::optional<trace::StepClass> only;
  bool ignores_steps = false;
};

/// Reads `job.ranks[index]`. Throws if there is nothing to compare.
StepProfile read_profile(const Job& job, std::size_t index, const ProfileChoice& choice,
                         Progress& progress);

}  // namespace optap::tools
