#pragma once

#include "tools/analysis/findings/rules.hpp"

namespace optap::tools::findings {

/// Finds code that torch.compile compiles again after the warm-up.
inline std::optional<Finding> recompile(const Evidence& evidence) {
  const CostAttribution& costs = evidence.compilations.recompiles;
  if (!is_significant_rare_cost(evidence, costs.total())) return std::nullopt;
  const StepIndex& steps = evidence.steps;
  return Finding{
      fmt::format("torch.compile compiled {}{}, for {} in all.",
                  text::counted(costs.count(), "more time"),
                  steps.has_steps() ? " in " + text::counted(steps.measured(), "step") : "",
                  text::duration(costs.total())),
      "TORCH_LOGS=recompiles names the guard that failed. Mark sizes that vary as dynamic.",
      costs.total(), costs.top_contributor().line};
}

}  // namespace optap::tools::findings
