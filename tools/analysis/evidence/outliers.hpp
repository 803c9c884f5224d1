#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "tools/analysis/steps/cost_attribution.hpp"
#include "tools/analysis/steps/host_steps.hpp"
#include "tools/analysis/totals/op_totals.hpp"

namespace optap::tools {

/// Finds the steps that took far longer than the rest, and how they differ from those. It knows the
/// slow steps before the events come, so it costs nothing in a run that has none.
class Outliers {
 public:
  /// Its numbers are means for one step.
  struct Difference {
    std::string op;  ///< It is empty for the time outside ops.
    trace::Time extra{};
    double calls = 0;
    double usual_calls = 0;
    /// No line is blamed outside ops, or between the ops of a range that all steps have.
    std::optional<SourceLocation> line;
  };

  Outliers(const StepTimes& times, const StepIndex& steps, const trace::SourceMap* sources);

  /// `self` is the op's time in `step`.
  void add(const trace::Op& op, const OpClass& op_class, const OpTotal& total,
           std::optional<std::size_t> step, trace::Time self) {
    if (slow_.empty()) return;
    if (!op_class.in_operator && !op_class.in_loader && !op.call->async) end_pause(op, op_class);
    if (step && !steps_.is_warm_up(*step)) count(op, op_class, total, *step, self);
  }

  /// Returns the indices of the slow steps, the slowest first.
  [[nodiscard]] const std::vector<std::size_t>& slow() const { return slow_; }
  /// Returns by how much they exceed the median, together.
  [[nodiscard]] trace::Time excess() const { return excess_; }
  /// Returns the largest difference first.
  [[nodiscard]] std::vector<Difference> differences(const HostSteps& host) const;
  /// Returns the thread's longest pause in the slow steps.
  [[nodiscard]] Pause longest_pause(std::int32_t tid) const;

 private:
  struct Longest {
    trace::Time time{};
    trace::Stack stack;
    bool is_between_ops = false;
  };

  struct Pauses {
    std::optional<trace::Time> latest_end;
    trace::Stack latest;
    Pause longest;
  };

  struct Total {
    const OpTotal* total = nullptr;
    // The first element is for the usual steps, and the second for the slow ones.
    std::array<std::uint64_t, 2> calls{};
    std::array<trace::Time, 2> time{};
    Longest longest;
  };

  void end_pause(const trace::Op& op, const OpClass& op_class);
  void count(const trace::Op& op, const OpClass& op_class, const OpTotal& total, std::size_t step,
             trace::Time self);
  [[nodiscard]] Difference difference_of(const Total& entry) const;

  const StepTimes& times_;
  const StepIndex& steps_;
  const trace::SourceMap* sources_;
  trace::Time excess_{};
  std::vector<std::size_t> slow_;
  std::vector<bool> is_slow_;
  std::vector<Total> by_op_;
  std::map<std::int32_t, Pauses> pauses_;
  trace::Time backward_end_ = trace::Time::min();
};

}  // namespace optap::tools
