#include "tools/analysis/analyzer.hpp"

#include <algorithm>
#include <utility>

namespace optap::tools {
namespace {

GpuCoverage gpu_coverage_of(const collector::ProcessStats* process) {
  if (process == nullptr) return GpuCoverage::whole;
  const collector::GpuStats& gpu = process->gpu;
  if (gpu.status && gpu.status->coverage == wire::GpuStatus::kPartial) return GpuCoverage::partial;
  return gpu.loss.dropped + gpu.loss.unreadable > 0 ? GpuCoverage::lost_records
                                                    : GpuCoverage::whole;
}

}  // namespace

Analyzer::Options Analyzer::Options::of(const collector::RunStats& stats,
                                        const std::optional<StepRange>& range) {
  const collector::ProcessStats* const main = stats.main_process();
  return {.steps = step_times(stats, range.value_or(StepRange{})),
          .has_gpu_work = std::ranges::any_of(
              stats.processes, [](const auto& one) { return one.gpu.has_activity(); }),
          .gpu_coverage = gpu_coverage_of(main),
          .span = range ? span_of(main, *range) : collector::TimeSpan{}};
}

void Analyzer::EarlierEvents::on_allocation(const trace::Allocation& change) {
  if (change.time < analyzer_.options_.span.begin) analyzer_.memory_.on_earlier_allocation(change);
}

void Analyzer::EarlierEvents::on_gpu_activity(const trace::GpuActivity& activity) {
  const trace::Time start = analyzer_.options_.span.begin;
  if (activity.shape->is_work() && activity.called() < start && activity.end > start)
    analyzer_.gpu_.add_earlier(activity, start);
}

Analyzer::Analyzer(Options options)
    : options_(std::move(options)),
      steps_(options_.steps),
      ops_(options_.has_gpu_work),
      gpu_(steps_) {}

void Analyzer::on_process(const trace::Process& process) {
  process_ = process;
  gpu_.on_process(process);
  source_totals_.on_process(process);
  memory_.on_process(process);
  if (process.is_main)
    evidence_.emplace(options_.steps, steps_, process.sources, options_.gpu_coverage);
}

void Analyzer::on_op(const trace::Op& op) {
  if (op.call->op->role == trace::Role::step) [[unlikely]] {
    if (process_.is_main) evidence_->host.on_step(op);
    return;
  }
  const OpClass& op_class = classifier_.of(op);
  const OpTotal& total = ops_.add(op, op_class);
  source_totals_.on_op(op);
  if (process_.is_main) {
    add_evidence(op, op_class, total);
  } else if (evidence_ && op.thread.name == kLoaderWorkerName) {
    evidence_->host.on_worker_op(op.end);
  }
}

void Analyzer::add_evidence(const trace::Op& op, const OpClass& op_class, const OpTotal& total) {
  Evidence& evidence = *evidence_;
  extend_span(op.begin, op.end);
  const OpKind kind = op_class.kind;
  if (kind == OpKind::compiled_region || kind == OpKind::guard_check || kind == OpKind::compilation)
    evidence.compilations.add(op, op_class);
  if (kind == OpKind::collective_call || kind == OpKind::host_transfer)
    evidence.host.add_collective(op, op_class);
  // The self time of a range around several steps belongs to none of them.
  std::optional<std::size_t> step = steps_.at(op.begin);
  if (step && op.end > steps_.end_of(*step) && op_class.is_range) step.reset();
  evidence.outliers.add(op, op_class, total, step, evidence.host.add(op, op_class, step));
  if (op_class.copies) evidence.host_copies.add(op.begin, op.self, op.cause.blamed());
}

void Analyzer::extend_span(trace::Time begin, trace::Time end) {
  first_ = std::min(first_, std::max(begin, options_.span.begin));
  last_ = std::max(last_, end);
}

void Analyzer::on_gap(const trace::Gap& gap) {
  if (process_.is_main && gap.dropped[wire::Dropped::op] > 0) evidence_->lacks_ops = true;
}

void Analyzer::on_gpu_activity(const trace::GpuActivity& activity) {
  const OpClass* const op_class = ops_.class_of(activity.op);
  gpu_.add(activity, op_class != nullptr && !op_class->is_range);
  if (!activity.shape->is_work()) return;
  source_totals_.on_gpu_activity(activity);
  ops_.add(activity);
  if (!process_.is_main) return;
  extend_span(activity.begin, activity.end);
  if (op_class != nullptr && op_class->copies) {
    evidence_->gpu_copies.add(activity.called(), activity.end - activity.begin, activity.blamed());
  }
}

void Analyzer::on_process_end() {
  source_totals_.on_process_end();
  memory_.on_process_end();
  std::optional<GpuTotals::DeviceCosts> gpu = gpu_.end_process();
  if (!process_.is_main) return;
  if (gpu) evidence_->gpu.emplace(std::move(*gpu));
  if (first_ < last_) evidence_->extent = last_ - first_ - paused_during(process_, first_, last_);
  evidence_->host.finish();
  breakdown_ = evidence_->breakdown();
}

void Analyzer::on_run_end() {
  if (evidence_) findings_ = findings_of(*evidence_);
  evidence_.reset();
}

Analysis Analyzer::report(std::size_t top) const {
  return {.steps = options_.steps,
          .findings = findings_,
          .breakdown = breakdown_,
          .ops = ops_.ranking(top),
          .shapes = ops_.shapes(top),
          .gpu = gpu_.report(top),
          .by_source = source_totals_.report(top),
          .memory = memory_.report(top)};
}

}  // namespace optap::tools
