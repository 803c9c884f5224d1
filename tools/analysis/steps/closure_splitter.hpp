#pragma once

#include <optional>
#include <span>
#include <vector>

#include "tools/analysis/ops/op_classifier.hpp"

namespace optap::tools {

/// Splits one thread's `optimizer.step` into the optimizer's own work and that of its closure.
///
/// Torch puts no range around a closure, but a backward pass inside the step shows that there is
/// one. An optimizer writes to tensors with gradients off, and a forward pass runs with them on,
/// which gives its ops a sequence number. So around each backward pass, the closure reaches back to
/// the optimizer's last write, and on to the last op before its next that has gradients on.
/// The pauses between a closure's ops belong to no part, as they would outside the step.
class ClosureSplitter {
 public:
  struct Interval {
    HostPart part = HostPart::optimizer;
    trace::Time begin{};
    trace::Time end{};
  };

  /// Takes each op that is in a step, and last the step itself.
  void add(const trace::Op& op, const OpClass& op_class);
  /// A backward node of the closure has ended, on this thread or on one of autograd's.
  void on_backward(trace::Time end);

  [[nodiscard]] bool is_open() const { return step_.first_begin.has_value(); }
  /// Returns whether the step that ended last called a closure.
  [[nodiscard]] bool had_closure() const { return had_closure_; }
  /// Returns the intervals whose part is known so far. The caller empties the list.
  std::vector<Interval>& decided() { return decided_; }

 private:
  /// Describes an op that has no other around it in the step.
  struct OuterOp {
    trace::Time pause_begin{};
    trace::Time begin{};
    trace::Time work{};  ///< It includes the ops inside, unless their part is known.
    bool may_be_own = false;
    bool has_gradients_on = false;
    bool writes = false;  ///< It writes with gradients off.
    bool communicates = false;
  };

  struct Step {
    std::optional<trace::Time> first_begin;
    trace::Time latest_end{};
    trace::Time inner_work{};  ///< It lies in the outer op that ends next.
    std::optional<bool> starts_with_own;
    bool ends_with_own = true;
    bool has_backward = false;
    bool has_module = false;
  };

  void add_outer(const trace::Op& op, const OpClass& op_class);
  void end_step(const trace::Op& range);
  /// Returns those of the pending ops that are the optimizer's own.
  [[nodiscard]] std::span<const OuterOp> own_ops(bool before_backward) const;
  void decide(bool before_backward);
  void emit(HostPart part, trace::Time begin, trace::Time end);

  Step step_;
  std::vector<OuterOp> pending_;  ///< These ran since the step began or a backward node ended.
  std::vector<Interval> decided_;
  bool had_closure_ = false;
};

}  // namespace optap::tools
