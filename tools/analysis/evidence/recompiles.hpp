#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <utility>

#include "tools/analysis/ops/op_classifier.hpp"
#include "tools/analysis/steps/cost_attribution.hpp"

namespace optap::tools {

/// Reads recompiles and graph breaks from the ops of `torch.compile`.
class Recompiles {
 public:
  Recompiles(const StepIndex& steps, const trace::SourceMap* sources)
      : recompiles(steps, sources), breaks(steps, sources), steps_(steps) {}

  /// Takes the ops of the kinds `compiled_region`, `guard_check` and `compilation`.
  void add(const trace::Op& op, const OpClass& op_class);

  CostAttribution recompiles;
  CostAttribution breaks;  ///< Each region that is entered from another counts once.

 private:
  struct GuardCheck {
    trace::OpId parent = trace::OpId::none;
    trace::Time begin{};
    trace::Time end{};
    bool is_spent = false;  ///< The compilation after it has been charged.
  };

  const StepIndex& steps_;
  /// Holds the latest check that no region has followed yet, by thread and depth.
  std::map<std::pair<std::int32_t, std::size_t>, GuardCheck> checks_;
  std::set<std::uint64_t> known_regions_;
};

}  // namespace optap::tools
