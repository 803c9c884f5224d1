#include "tools/analysis/totals/source_totals.hpp"

#include <ranges>
#include <set>

#include "tools/analysis/base/top_k.hpp"

namespace optap::tools {
namespace {

constexpr std::size_t kMostStacks = 1 << 16;

std::vector<LineCost> top_lines(const std::map<SourceLine, Cost>& costs, std::size_t top) {
  std::vector<LineCost> rows;
  rows.reserve(costs.size());
  for (const auto& [line, cost] : costs) rows.push_back({line, cost});
  keep_top(rows, top, [](const LineCost& row) { return row.cost.weight(); });
  return rows;
}

/// Returns the path with `*` for each index.
std::string layer_pattern(std::string_view path) {
  std::string pattern;
  for (const auto piece : std::views::split(path, '.')) {
    const std::string name(piece.begin(), std::ranges::next(piece.begin(), piece.end()));
    const bool is_index =
        !name.empty() && name.find_first_not_of("0123456789") == std::string::npos;
    pattern += (pattern.empty() ? "" : ".") + (is_index ? "*" : name);
  }
  return pattern;
}

template <class Groups>
std::vector<ModuleGroup> top_groups(const Groups& groups, std::size_t top, std::uint64_t fewest) {
  std::vector<ModuleGroup> rows;
  for (const auto& [key, group] : groups) {
    if (group.modules >= fewest) rows.push_back(group);
  }
  keep_top(rows, top, [](const ModuleGroup& row) { return row.total.weight(); });
  return rows;
}

}  // namespace

Cost& Cost::operator+=(const Cost& other) {
  forward += other.forward;
  backward += other.backward;
  gpu += other.gpu;
  prefill = {prefill.host + other.prefill.host, prefill.gpu + other.prefill.gpu};
  decode = {decode.host + other.decode.host, decode.gpu + other.decode.gpu};
  return *this;
}

// A range's own time is that of the Python between its ops, which may be on any line.
void SourceTotals::on_op(const trace::Op& op, trace::StepKind kind) {
  if (op.call->scope == trace::Scope::user || !op.cause.blamed()) return;
  Cost& cost = total_of(op.cause.blamed()).cost;
  (op.cause.backward ? cost.backward : cost.forward) += op.self;
  if (Cost::InKind* const part = cost.in(kind)) part->host += op.self;
}

void SourceTotals::on_gpu_activity(const trace::GpuActivity& activity, trace::StepKind kind) {
  if (!activity.shape->is_work() || !activity.blamed()) return;
  Cost& cost = total_of(activity.blamed()).cost;
  cost.gpu += activity.end - activity.begin;
  if (Cost::InKind* const part = cost.in(kind)) part->gpu += activity.end - activity.begin;
}

void SourceTotals::on_frame_span(const trace::FrameSpan& span) {
  if (span.inferred) return;
  Total& entry = total_of(span.frame);
  ++entry.calls;
  entry.in_calls += span.self;
}

SourceTotals::Total& SourceTotals::total_of(const trace::Stack& stack) {
  if (latest_ != nullptr && latest_->stack == stack) return *latest_;
  if (by_stack_.size() >= kMostStacks) flush_stacks();
  latest_ = &by_stack_[stack.get()];
  if (!latest_->stack) latest_->stack = stack;
  return *latest_;
}

void SourceTotals::flush_stacks() {
  for (const auto& [frame, entry] : by_stack_) {
    if (entry.calls > 0) {
      const SourceLine function = SourceLine::of(frame);
      FunctionTime& total = functions_.try_emplace(function, FunctionTime{function}).first->second;
      total.calls += entry.calls;
      total.self += entry.in_calls;
    }
    if (entry.cost.weight() == trace::Time{}) continue;
    const SourceLocation location =
        SourceLocation::of(sources_, entry.stack).value_or(SourceLocation{});
    lines_[location.own] += entry.cost;
    if (location.library) library_lines_[*location.library] += entry.cost;
    charge_modules(entry);
  }
  by_stack_.clear();
  latest_ = nullptr;
}

void SourceTotals::charge_modules(const Total& entry) {
  std::set<const Cost*> charged;  // A module may call itself, or one of its own class.
  for (const trace::Frame* frame = entry.stack.get(); frame != nullptr;
       frame = frame->outer.get()) {
    if (frame->module == 0) continue;
    const auto charge = [&](auto& row) {
      if (frame == entry.stack->module_frame) row.own += entry.cost;
      if (charged.insert(&row.total).second) row.total += entry.cost;
    };
    const trace::Module module = sources_->module_of(*frame);
    const std::string& its_class = module.class_name;
    const auto [row, is_new] =
        modules_.try_emplace({module.model, module.label(), its_class}, ModuleCost{module});
    charge(row->second);
    const auto charge_group = [&, is_new = is_new](auto& groups, const auto& key,
                                                   const ModuleGroup& blank) {
      ModuleGroup& group = groups.try_emplace(key, blank).first->second;
      group.modules += is_new ? 1 : 0;
      charge(group);
    };
    charge_group(classes_, its_class, {.name = its_class, .class_name = its_class});
    if (const std::string pattern = layer_pattern(module.path); pattern != module.path) {
      charge_group(layers_, std::tuple(module.model, pattern, its_class),
                   {pattern, module.model, its_class});
    }
  }
}

SourceReport SourceTotals::report(std::size_t top) const {
  SourceReport report;
  for (const auto& [key, module] : modules_) report.modules.push_back(module);
  report.classes = top_groups(classes_, top, 1);
  report.layers = top_groups(layers_, top, 2);
  report.lines = top_lines(lines_, top);
  report.library_lines = top_lines(library_lines_, top);
  for (const auto& [key, function] : functions_) report.functions.push_back(function);
  keep_top(report.modules, top, [](const ModuleCost& row) { return row.total.weight(); });
  keep_top(report.functions, top, &FunctionTime::self);
  return report;
}

}  // namespace optap::tools
