/// Decides whether an input holds all the steps that `--fail-above` is to judge.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "tools/processor/process_run.hpp"

namespace optap::tools {

/// Says what may have cost a rank some of its steps. Each member is a cause in words, or absent.
struct StepLosses {
  std::optional<std::string> within;   ///< The compared steps themselves may be wrong.
  std::optional<std::string> evicted;  ///< Whole steps are missing between the first and the last.
  std::optional<std::string> end;      ///< The job went on after its record ends.
  std::optional<std::string> failure;  ///< The job may have ended before its last step.
};

/// Returns nothing if no step is lost. `held` are the numbers of the input's compared steps, and
/// `others` is how many the other input has.
std::optional<std::string> why_steps_are_lost(const StepLosses& losses,
                                              std::span<const std::uint64_t> held,
                                              std::size_t others,
                                              const std::optional<StepRange>& range);

}  // namespace optap::tools
