#include "tools/analysis/ops/flop_counter.hpp"

#include <algorithm>

namespace optap::tools {
namespace {

/// An op whose end is filtered out never collects what was left for it.
constexpr std::size_t kMostOpenFormulas = 1 << 12;

/// An older torch puts no range around the call of a dispatch mode or a subclass.
bool is_dispatched_by_python(const trace::Op& op) {
  const std::uint32_t floor = trace::depth_of(op.ancestors.back().cause->stack);
  for (const trace::Frame* frame = op.cause.stack.get(); frame != nullptr && frame->depth > floor;
       frame = frame->outer.get()) {
    if (frame->function == "__torch_dispatch__") return true;
  }
  return false;
}

/// Every op that has a formula returns something.
bool has_raised(const trace::Op& op) {
  const trace::Coverage coverage = op.result->coverage();
  return coverage == trace::Coverage::missing ||
         (coverage == trace::Coverage::complete && op.result->values().empty());
}

double work_of(const trace::Op& op, Formula formula, const InnerWork& inside) {
  if (op.unfinished || op.straddles != trace::Straddles::none) return 0;
  if (inside.is_sparse || inside.is_meta) return 0;
  const double own = has_raised(op) ? 0 : flops_of(formula, op);
  if (inside.adds_tangents) return own + inside.flops;
  if (inside.delegates || (inside.has_formula && inside.flops == 0)) return inside.flops;
  // A kernel may leave some or all of its work to other ops. Under vmap, they do more than it
  // shows.
  return std::max(own, inside.flops);
}

}  // namespace

double FlopCounter::count(const trace::Op& op, const OpClass& op_class) {
  InnerWork inside;
  if (const auto found = open_.find(op.id); found != open_.end()) {
    inside = found->second;
    open_.erase(found);
  }
  if (op_class.traces) return 0;
  if (op_class.formula != Formula::none) {
    inside = {.flops = work_of(op, op_class.formula, inside), .has_formula = true};
    if (!op_class.in_formula) return inside.flops;
  }

  // A profiler's trace has no layouts or devices, but these ops give them away.
  const std::string_view name = op.call->op->name;
  const bool is_sparse = inside.is_sparse || name == "aten::_nnz";
  const bool is_meta = name == "aten::new_empty" && !first_device(op.call->inputs);
  const bool is_primal = name == "aten::_fw_primal";
  const bool delegates = op_class.kind == OpKind::python_dispatch ||
                         (op_class.reenters && op_class.formula != Formula::none) ||
                         is_dispatched_by_python(op);
  if (!inside.has_formula && !is_sparse && !is_meta && !is_primal && !delegates) return 0;

  if (open_.size() >= kMostOpenFormulas) open_.clear();
  InnerWork& outer = open_[op.parent];
  outer.adds_tangents |= is_primal && !outer.has_formula;
  outer.flops += inside.flops;
  outer.has_formula |= inside.has_formula;
  outer.is_sparse |= is_sparse;
  outer.delegates |= delegates;
  outer.is_meta |= is_meta;
  return 0;
}

}  // namespace optap::tools
