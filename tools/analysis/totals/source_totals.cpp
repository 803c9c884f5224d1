#include "tools/analysis/totals/source_totals.hpp"

#include <set>

#include "tools/analysis/base/top_k.hpp"

namespace optap::tools {
namespace {

constexpr std::size_t kMostTallies = 1 << 16;

std::vector<LineCost> top_lines(const std::map<SourceLine, Cost>& costs, std::size_t top) {
  std::vector<LineCost> rows;
  rows.reserve(costs.size());
  for (const auto& [line, cost] : costs) rows.push_back({line, cost});
  keep_top(rows, top, [](const LineCost& row) { return row.cost.weight(); });
  return rows;
}

}  // namespace

Cost& Cost::operator+=(const Cost& other) {
  forward += other.forward;
  backward += other.backward;
  gpu += other.gpu;
  return *this;
}

// A range's own time is that of the Python between its ops, which may be on any line.
void SourceTotals::on_op(const trace::Op& op) {
  if (op.call->scope == trace::Scope::user || !op.cause.blamed()) return;
  Cost& cost = tally_of(op.cause.blamed()).cost;
  (op.cause.backward ? cost.backward : cost.forward) += op.self;
}

void SourceTotals::on_gpu_activity(const trace::GpuActivity& activity) {
  if (!activity.shape->is_work() || !activity.blamed()) return;
  tally_of(activity.blamed()).cost.gpu += activity.end - activity.begin;
}

void SourceTotals::on_frame_span(const trace::FrameSpan& span) {
  if (span.inferred) return;
  Tally& tally = tally_of(span.frame);
  ++tally.calls;
  tally.in_calls += span.self;
}

SourceTotals::Tally& SourceTotals::tally_of(const trace::Stack& stack) {
  if (tallies_.size() >= kMostTallies) settle();
  Tally& tally = tallies_[stack.get()];
  if (!tally.stack) tally.stack = stack;
  return tally;
}

void SourceTotals::settle() {
  for (const auto& [frame, tally] : tallies_) {
    if (tally.calls > 0) {
      const SourceLine function = SourceLine::of(frame);
      FunctionTime& total = functions_.try_emplace(function, FunctionTime{function}).first->second;
      total.calls += tally.calls;
      total.self += tally.in_calls;
    }
    if (tally.cost.weight() == trace::Time{}) continue;
    const SourceLocation blame =
        SourceLocation::of(sources_, tally.stack).value_or(SourceLocation{});
    lines_[blame.own] += tally.cost;
    if (blame.library) library_lines_[*blame.library] += tally.cost;
    charge_modules(tally);
  }
  tallies_.clear();
}

void SourceTotals::charge_modules(const Tally& tally) {
  std::set<const ModuleCost*> charged;  // A module may call itself.
  for (const trace::Frame* frame = tally.stack.get(); frame != nullptr;
       frame = frame->outer.get()) {
    if (frame->module == 0) continue;
    const trace::Module module = sources_->module_of(*frame);
    ModuleCost& row =
        modules_.try_emplace({module.model, module.label(), module.class_name}, ModuleCost{module})
            .first->second;
    if (charged.empty()) row.own += tally.cost;
    if (charged.insert(&row).second) row.total += tally.cost;
  }
}

SourceReport SourceTotals::report(std::size_t top) const {
  SourceReport report;
  for (const auto& [key, module] : modules_) report.modules.push_back(module);
  report.lines = top_lines(lines_, top);
  report.library_lines = top_lines(library_lines_, top);
  for (const auto& [key, function] : functions_) report.functions.push_back(function);
  keep_top(report.modules, top, [](const ModuleCost& row) { return row.total.weight(); });
  keep_top(report.functions, top, &FunctionTime::self);
  return report;
}

}  // namespace optap::tools
