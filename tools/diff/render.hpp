#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "tools/commands.hpp"
#include "tools/diff/changes.hpp"

namespace optap::tools {

struct Comparison {
  const DiffOptions& options;
  std::uint32_t rank = 0;
  bool is_distributed = false;
  StepProfile before;
  StepProfile after;
  Changes changes;

  /// Whether the step is slower by more than `--fail-above` allows.
  [[nodiscard]] bool fails() const;
};

std::string diff_text(const Comparison& comparison);
std::string diff_json(const Comparison& comparison);

}  // namespace optap::tools
