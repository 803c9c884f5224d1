#pragma once

#include <string>

#include "tools/commands.hpp"
#include "tools/diff/changes.hpp"

namespace optap::tools {

struct Comparison {
  const DiffOptions& options;
  StepProfile before;
  StepProfile after;
  Changes changes;

  /// Whether the step is slower by more than `--fail-above` allows.
  [[nodiscard]] bool fails() const;
};

std::string diff_text(const Comparison& comparison);
std::string diff_json(const Comparison& comparison);

}  // namespace optap::tools
