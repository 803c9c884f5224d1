#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "tools/analysis/charges.hpp"
#include "tools/analysis/host_steps.hpp"
#include "tools/analysis/op_totals.hpp"

namespace optap::tools {

/// Finds the steps that took far longer than the rest, and how they differ from those.
class Outliers {
 public:
  /// Its numbers are means for one step.
  struct Difference {
    std::string op;  ///< Empty for the time outside ops.
    trace::Time extra{};
    double calls = 0;
    double usual_calls = 0;
    std::optional<Blame> line;  ///< Outside ops, that of the op after the longest pause.
  };

  Outliers(const StepTimes& times, const StepIndex& steps, const trace::SourceMap* sources);

  /// `pause` is how long its thread had been in no operator.
  void add(const trace::Op& op, const OpTotal& total, std::size_t step, trace::Time pause) {
    if (!slow_.empty() && !steps_.is_warm_up(step)) count(op, total, step, pause);
  }

  /// Their places among the steps, the slowest first.
  [[nodiscard]] const std::vector<std::size_t>& slow() const { return slow_; }
  [[nodiscard]] trace::Time median() const { return median_; }
  /// By how much they pass the median, together.
  [[nodiscard]] trace::Time excess() const { return excess_; }
  /// The largest first.
  [[nodiscard]] std::vector<Difference> differences(const HostSteps& host) const;

 private:
  struct Longest {
    trace::Time time{};
    trace::Stack stack;
  };

  struct Tally {
    const OpTotal* total = nullptr;
    // In the usual steps, and in the slow ones.
    std::array<std::uint64_t, 2> calls{};
    std::array<trace::Time, 2> time{};
    Longest longest;
  };

  void count(const trace::Op& op, const OpTotal& total, std::size_t step, trace::Time pause);
  [[nodiscard]] Difference difference_of(const Tally& tally) const;

  const StepTimes& times_;
  const StepIndex& steps_;
  const trace::SourceMap* sources_;
  trace::Time median_{};
  trace::Time excess_{};
  std::vector<std::size_t> slow_;
  std::vector<bool> is_slow_;
  std::vector<Tally> by_op_;
  std::map<std::int32_t, Longest> pauses_;  ///< By thread.
};

}  // namespace optap::tools
