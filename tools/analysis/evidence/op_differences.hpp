#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "tools/analysis/steps/cost_attribution.hpp"
#include "tools/analysis/steps/host_steps.hpp"
#include "tools/analysis/steps/step_pattern.hpp"
#include "tools/analysis/totals/op_totals.hpp"

namespace optap::tools {

/// Finds the ops in which slow steps differ from the usual ones. It adds up ops for each outlier,
/// and for the other steps before and after a lasting change. It costs nothing in a run that has
/// neither.
class OpDifferences {
 public:
  /// Its numbers are means for one step.
  struct Difference {
    std::string op;  ///< It is empty for the time outside ops.
    trace::Time extra{};
    trace::Time usual{};
    double calls = 0;
    double usual_calls = 0;
    /// No line is blamed outside ops, or between the ops of a range that all steps have.
    std::optional<SourceLocation> line;
  };

  OpDifferences(const StepTimes& times, const StepIndex& steps, const StepPattern& pattern,
                const HostSteps& host, const trace::SourceMap* sources);

  /// `self` is the op's time in `step`.
  void add(const trace::Op& op, const OpClass& op_class, const OpTotal& total,
           std::optional<std::size_t> step, trace::Time self) {
    if (groups_.empty()) return;
    if (!op_class.in_operator && !op_class.in_loader && !op.call->async) end_pause(op, op_class);
    if (step) count(op, op_class, total, *step, self);
  }
  /// `total` is that of the op that launched the work.
  void add(const trace::GpuActivity& work, const OpTotal& total);

  // These two return the largest difference first, in the host's time or in the GPU's.
  [[nodiscard]] std::vector<Difference> of_outliers(std::span<const std::size_t> steps,
                                                    bool on_gpu) const;
  [[nodiscard]] std::vector<Difference> of_change(bool on_gpu) const;
  /// Returns the stepping thread's longest pause in these outliers.
  [[nodiscard]] Pause longest_pause(std::span<const std::size_t> steps) const;

 private:
  struct Timed {
    trace::Time time{};
    trace::Time longest{};
    trace::Stack stack;  ///< It is that of the longest.
    bool is_between_ops = false;

    void add(const Timed& more);
  };

  struct Total {
    const OpTotal* total = nullptr;
    std::uint64_t calls = 0;
    Timed host;
    Timed gpu;
  };

  struct Group {
    std::vector<std::size_t> steps;
    std::vector<Total> by_op;
    std::map<std::int32_t, Pause> longest_pauses;

    Total& total_of(const OpTotal& op);
  };

  struct LatestOp {
    trace::Time end{};
    trace::Stack stack;
  };

  static constexpr std::uint16_t kNoGroup = UINT16_MAX;

  /// Returns the group of the usual steps that a step is compared with.
  [[nodiscard]] std::uint16_t usual_group_of(std::size_t step) const;
  void end_pause(const trace::Op& op, const OpClass& op_class);
  void count(const trace::Op& op, const OpClass& op_class, const OpTotal& total, std::size_t step,
             trace::Time self);
  [[nodiscard]] trace::Time outside_ops(const Group& group) const;
  [[nodiscard]] std::vector<Difference> compare(const Group& slow, const Group& usual,
                                                bool on_gpu) const;

  const StepTimes& times_;
  const StepIndex& steps_;
  const StepPattern& pattern_;
  const HostSteps& host_;
  const trace::SourceMap* sources_;
  std::vector<std::uint16_t> group_of_;  ///< It has an index into `groups_` for each step.
  /// Each class has a group before and one after a change. The outliers follow those.
  std::vector<Group> groups_;
  std::uint16_t first_outlier_ = 0;
  std::map<std::int32_t, LatestOp> latest_;
  trace::Time backward_end_ = trace::Time::min();
};

}  // namespace optap::tools
