#pragma once

#include "tools/analysis/findings/rules.hpp"

namespace optap::tools::findings {

/// Finds a job that waits while its batches are loaded.
inline std::optional<Finding> data_loader(const Evidence& evidence) {
  using enum LoaderTimes::Cause;
  const LoaderTimes& loaders = evidence.host.loaders();
  const StepCost cost = step_cost(evidence, loaders.fetches, Cap::gpu_idle);
  const LoaderTimes::Cause cause = loaders.cause();
  if (!cost.is_significant || cause == receiving) return std::nullopt;
  std::string_view seen = "loads it itself";
  std::string advice = "Set num_workers, so that batches load while the job computes.";
  if (cause == cheap_loading) {
    advice =
        "Workers would save little, since their batches take as long to receive. Load a whole "
        "batch at once, with __getitems__ or by slicing tensors.";
  } else if (cause == slow_workers) {
    seen = "its workers do not have it ready";
    advice = "Raise num_workers, or do less for each sample.";
  } else if (cause == unknown) {
    seen = "the trace does not show whether its workers have it ready";
    advice =
        "If they are always busy, add workers or do less for each sample. If not, collate a "
        "batch into fewer tensors and Python objects.";
  }
  const TopContributor top = loaders.fetches.top_contributor();
  return Finding{
      fmt::format("The job asks for a batch {}, and {}. The longest took {}.",
                  how_often(evidence, loaders.fetches), seen, text::duration(top.heaviest)),
      advice, cost.total, top.line};
}

}  // namespace optap::tools::findings
