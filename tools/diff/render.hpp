#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "tools/diff/changes.hpp"
#include "tools/processor/process_run.hpp"

namespace optap::tools {

struct DiffOptions {
  std::filesystem::path before;
  std::filesystem::path after;
  std::optional<std::uint32_t> rank;
  std::optional<std::string> step_marker;
  std::optional<StepRange> steps;
  std::optional<double> fail_above;  ///< Percent.
  std::size_t top = 15;
  bool json = false;
};

struct RankChange {
  std::uint32_t rank = 0;
  StepChanges step;
  bool is_too_slow = false;  ///< It exceeds the limit of `--fail-above`.
};

/// One pair of ranks is shown in full. Of the others only their steps are kept.
struct Comparison {
  const DiffOptions& options;
  StepProfile before;
  StepProfile after;
  Changes changes;
  std::vector<RankChange> ranks;
  /// Each sentence gives a reason why `--fail-above` cannot judge the steps.
  std::vector<std::string> lost;

  [[nodiscard]] bool is_too_slow() const;
};

std::string diff_text(const Comparison& comparison);
std::string diff_json(const Comparison& comparison);

}  // namespace optap::tools
