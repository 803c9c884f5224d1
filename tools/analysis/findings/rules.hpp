/// A rule reads the `Evidence` and returns a `Finding` if its fault stands out. To add one, write a
/// header beside this one and give it a row in rules.cpp. This header holds what rules share.
#pragma once

#include <fmt/format.h>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/base/units.hpp"
#include "tools/analysis/evidence/evidence.hpp"

namespace optap::tools {

/// Describes something that makes the main process's steps longer. A rule fills in the first five
/// members, and `findings_of` the rest.
struct Finding {
  std::string message;  ///< It says what was seen, and may hold names from the job.
  std::string advice;
  trace::Time total{};
  std::optional<SourceLocation> line;  ///< This line has the most of the cost.
  std::vector<std::uint64_t> steps;    ///< It concerns only these steps, the slowest first.
  std::string_view kind;
  std::string_view title;
  std::optional<trace::Time> per_step;  ///< It is absent if the run has no steps.
  double share = 0;  ///< This fraction of the steps' time, or else of the run's, is lost.
};

/// Runs every rule, and returns the costliest finding first.
std::vector<Finding> findings_of(const Evidence& evidence);

namespace findings {

/// While the GPU has work, time on the host costs nothing, so a step's idle time caps such a cost.
enum class Cap : std::uint8_t { none, gpu_idle };

struct StepCost {
  trace::Time total{};
  bool is_significant = false;  ///< It passes the threshold even without its worst step.
};

/// Adds up a cost that recurs in step after step.
StepCost step_cost(const Evidence& evidence, const CostAttribution& costs, Cap cap = Cap::none);
/// Applies the lower threshold of a fault that strikes only now and then.
bool is_significant_rare_cost(const Evidence& evidence, trace::Time total);

/// Returns text such as "3" or "0.25".
std::string amount_text(double number);
/// Returns text such as "once a step" or "12 times".
std::string how_often(const Evidence& evidence, const CostAttribution& costs);
/// Returns text such as "train.py:12".
std::string file_and_line(SourceLine line);
/// Returns text such as "train.py:12 and the next at train.py:7", or nothing without stacks.
std::optional<std::string> lines_around(const Evidence& evidence, const Pause& pause);

}  // namespace findings
}  // namespace optap::tools
