#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tools/analysis/base/source_location.hpp"

namespace optap::tools {

enum class FindingKind : std::uint8_t {
  data_loader,
  synchronization,
  launch_bound,
  gpu_idle,
  communication,
  recompile,
  graph_break,
  outlier_steps,
  strided_copies,
  low_occupancy,
  batch_transfer,
  worker_startup,
};

/// As in the JSON.
inline std::string_view name_of(FindingKind kind) {
  constexpr std::string_view kNames[] = {"data_loader",   "synchronization", "launch_bound",
                                         "gpu_idle",      "communication",   "recompile",
                                         "graph_break",   "outlier_steps",   "strided_copies",
                                         "low_occupancy", "batch_transfer",  "worker_startup"};
  return kNames[static_cast<std::size_t>(kind)];
}

/// Something that makes the main process's steps longer. docs/summary.md states each rule.
struct Finding {
  FindingKind kind{};
  std::string title;    ///< "Waiting for the DataLoader"
  std::string message;  ///< What was seen, in sentences. It holds names from the job.
  std::string advice;
  trace::Time total{};
  std::optional<trace::Time> per_step;  ///< Absent if the run has no steps.
  double share = 0;                     ///< Of the steps' time, or else of the run's; 0 to 1.
  std::optional<SourceLocation> line;   ///< The one with the most of the cost, if it is known.
  std::vector<std::uint64_t> steps;     ///< Of outliers: their numbers, the slowest first.
};

}  // namespace optap::tools
