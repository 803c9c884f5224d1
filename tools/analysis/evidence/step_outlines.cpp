#include "tools/analysis/evidence/step_outlines.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <deque>
#include <span>
#include <utility>

#include "tools/analysis/totals/op_totals.hpp"
#include "tools/terminal/text_page.hpp"

namespace optap::tools {
namespace {

constexpr std::size_t kMostOutlineOps = 1 << 14;
constexpr std::size_t kOutlinedOutliers = 8;
constexpr double kLeastShapeGrowth = 1.15;

double elements_in(std::span<const trace::Value> values) {
  double sum = 0;
  for (const trace::Value& value : values) {
    trace::for_each_tensor(value, [&](const trace::Tensor& tensor) {
      if (tensor.sizes) sum += trace::elements_of(*tensor.sizes);
    });
  }
  return sum;
}

std::pair<std::uint64_t, std::uint64_t> identity_of(const OutlineOp& op) {
  return {op.stack ? op.stack->hash : 0, op.call->op->name_hash};
}

/// An imported trace has no results, so there the inputs tell.
void look_for_origin(const OutlineOp& less, const OutlineOp& more, OutlineGrowth& growth) {
  const bool has_results = !more.result->values().empty();
  const trace::Signature& before = has_results ? *less.result : less.call->inputs;
  const trace::Signature& after = has_results ? *more.result : more.call->inputs;
  const double elements = elements_in(before.values());
  if (elements == 0 || elements_in(after.values()) < kLeastShapeGrowth * elements) return;
  growth.origin = more;
  growth.shapes = fmt::format("{} {} {} instead of {}", shortened(more.call->op->name, 60),
                              has_results ? "gives" : "takes", shortened(shapes_text(after), 60),
                              shortened(shapes_text(before), 60));
}

}  // namespace

OutlineGrowth growth_between(const StepOutline& less, const StepOutline& more) {
  std::map<std::pair<std::uint64_t, std::uint64_t>, std::deque<const OutlineOp*>> unpaired;
  for (const OutlineOp& op : less) unpaired[identity_of(op)].push_back(&op);
  OutlineGrowth growth;
  std::map<std::uint64_t, trace::Time> new_by_stack;
  trace::Time most_new{};
  for (const OutlineOp& op : more) {
    const auto found = unpaired.find(identity_of(op));
    if (found == unpaired.end() || found->second.empty()) {
      growth.in_new_ops += op.time;
      const trace::Time at_stack = new_by_stack[identity_of(op).first] += op.time;
      if (at_stack > most_new) growth.new_ops = op.stack;
      most_new = std::max(most_new, at_stack);
      continue;
    }
    const OutlineOp& other = *found->second.front();
    found->second.pop_front();
    if (!growth.origin) look_for_origin(other, op, growth);
    // A backward node shows no shapes of its own, and follows those of the forward pass.
    if (elements_in(op.call->inputs.values()) > elements_in(other.call->inputs.values()) ||
        elements_in(op.result->values()) > elements_in(other.result->values()) ||
        (growth.origin && op.call->op->role == trace::Role::backward_node))
      growth.in_larger_ops += op.time - other.time;
  }
  return growth;
}

StepOutlines::StepOutlines(const StepIndex& steps, const StepPattern& pattern, std::size_t also)
    : is_kept_(steps.size()) {
  if (!steps.has_steps()) return;
  is_kept_[also] = true;
  if (pattern.outliers.empty() && !pattern.change) return;
  is_kept_[pattern.main().typical] = is_kept_[pattern.main().typical_before] = true;
  for (const std::size_t step :
       std::span(pattern.outliers).first(std::min(pattern.outliers.size(), kOutlinedOutliers)))
    is_kept_[step] = is_kept_[pattern.typical_like(step)] = true;
}

void StepOutlines::keep(const trace::Op& op, const OpClass& op_class, std::size_t step) {
  if (op_class.is_range || op_class.traces || op_class.kind == OpKind::collective_call) return;
  StepOutline& outline = outlines_[step];
  if (outline.size() < kMostOutlineOps)
    outline.push_back({op.call, op.result, op.cause.blamed(), op.end - op.begin});
}

const StepOutline& StepOutlines::of(std::size_t step) const {
  static const StepOutline kNone;
  const auto found = outlines_.find(step);
  return found != outlines_.end() ? found->second : kNone;
}

}  // namespace optap::tools
