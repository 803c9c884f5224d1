#include "tools/analysis/steps/closure_splitter.hpp"

#include <algorithm>
#include <utility>

namespace optap::tools {
namespace {

/// A step that never ends must not take ever more memory.
constexpr std::size_t kMostPendingOps = 1 << 20;

/// Returns whether a module was called between the optimizer's step and `op`.
bool is_in_new_module(const trace::Op& op) {
  const trace::Frame* const module = op.cause.stack ? op.cause.stack->module_frame : nullptr;
  if (module == nullptr) return false;
  const auto step = std::ranges::find(op.ancestors, trace::Role::optimizer_step,
                                      [](const auto& outer) { return outer.call->op->role; });
  return step != op.ancestors.end() && step->cause->stack &&
         module->depth > step->cause->stack->depth;
}

}  // namespace

void ClosureSplitter::add(const trace::Op& op, const OpClass& op_class) {
  if (op_class.in_step == InStep::step) return end_step(op);
  if (op_class.in_step == InStep::range || op.call->async) return;
  if (op_class.may_be_closure) step_.inner_work += op.self;
  if (op_class.in_step == InStep::outer_op) add_outer(op, op_class);
}

void ClosureSplitter::add_outer(const trace::Op& op, const OpClass& op_class) {
  if (!step_.first_begin) step_.first_begin = step_.latest_end = op.begin;
  const bool in_module = op_class.may_be_closure && is_in_new_module(op);
  const bool may_be_own = op_class.may_be_closure && !in_module;
  step_.has_module |= in_module;
  pending_.push_back({.pause_begin = std::min(step_.latest_end, op.begin),
                      .begin = op.begin,
                      .work = std::exchange(step_.inner_work, {}),
                      .may_be_own = may_be_own,
                      .has_gradients_on = in_module || (may_be_own && op.sequence >= 0),
                      .writes = may_be_own && op.sequence < 0 && op.call->op->in_place,
                      .communicates = op_class.kind == OpKind::collective_call});
  step_.latest_end = std::max(step_.latest_end, op.end);
  if (pending_.size() >= kMostPendingOps) decide(false);
}

void ClosureSplitter::on_backward(trace::Time end) {
  if (!is_open()) return;
  decide(true);
  step_.has_backward = true;
  step_.ends_with_own = false;
  step_.latest_end = std::max(step_.latest_end, end);
}

void ClosureSplitter::end_step(const trace::Op& range) {
  decide(false);
  if (step_.starts_with_own.value_or(true))
    emit(HostPart::optimizer, range.begin, step_.first_begin.value_or(range.end));
  if (is_open() && step_.ends_with_own) emit(HostPart::optimizer, step_.latest_end, range.end);
  had_closure_ = step_.has_backward || step_.has_module;
  step_ = {};
}

std::span<const ClosureSplitter::OuterOp> ClosureSplitter::own_ops(bool before_backward) const {
  using Iterator = std::vector<OuterOp>::const_iterator;
  const auto after_last = [](Iterator begin, Iterator end, bool OuterOp::* flag) {
    while (end != begin && !((*std::prev(end)).*flag)) --end;
    return end;
  };
  const auto end = pending_.end();
  auto own = pending_.begin();
  // An optimizer that leaves gradients on shows no write, and has all after the last backward pass.
  if (step_.has_backward || (step_.has_module && !before_backward)) {
    const auto write = std::ranges::find_if(pending_, &OuterOp::writes);
    if (write != end) own = after_last(own, write, &OuterOp::has_gradients_on);
  }
  if (!before_backward) return {own, end};
  const auto forward = std::ranges::find_if(own, end, &OuterOp::has_gradients_on);
  return {own, forward != end ? after_last(own, forward, &OuterOp::writes) : own};
}

void ClosureSplitter::decide(bool before_backward) {
  const std::span<const OuterOp> own = own_ops(before_backward);
  for (const OuterOp& op : pending_) {
    const bool is_own = op.may_be_own && &op >= own.data() && &op < own.data() + own.size();
    if (!step_.starts_with_own) step_.starts_with_own = is_own;
    if (is_own && step_.ends_with_own) emit(HostPart::optimizer, op.pause_begin, op.begin);
    if (is_own || !op.communicates)
      emit(is_own ? HostPart::optimizer : HostPart::forward, op.begin, op.begin + op.work);
    step_.ends_with_own = is_own;
  }
  pending_.clear();
}

void ClosureSplitter::emit(HostPart part, trace::Time begin, trace::Time end) {
  if (begin >= end) return;
  if (!decided_.empty() && decided_.back().part == part && decided_.back().end == begin) {
    decided_.back().end = end;
  } else {
    decided_.push_back({part, begin, end});
  }
}

}  // namespace optap::tools
