#include "tools/analysis/analyzer.hpp"

#include <algorithm>
#include <utility>

#include "tools/analysis/base/top_k.hpp"
#include "tools/analysis/findings/garbage_collection.hpp"

namespace optap::tools {
namespace {

GpuCoverage gpu_coverage_of(const collector::ProcessStats* process) {
  if (process == nullptr) return GpuCoverage::whole;
  const collector::GpuStats& gpu = process->gpu;
  if (gpu.status && gpu.status->coverage == wire::GpuStatus::kPartial) return GpuCoverage::partial;
  return gpu.loss.dropped + gpu.loss.unreadable > 0 ? GpuCoverage::lost_records
                                                    : GpuCoverage::whole;
}

std::vector<PythonFunction> python_functions_of(const SampledSteps& sampled) {
  using enum PythonFunction::Where;
  std::vector<PythonFunction> rows;
  const auto add = [&](const FunctionTimes& table, PythonFunction::Where where) {
    for (const SampledFunction* const one : table.top(SIZE_MAX)) {
      rows.push_back({one->function, where, one->thread, one->running(),
                      one->total - one->running(), one->steps});
    }
  };
  add(sampled.stepping_table, step);
  add(sampled.thread_table, thread);
  add(sampled.worker_table, worker);
  keep_top(rows, rows.size(), [](const PythonFunction& row) { return row.running + row.asleep; });
  return rows;
}

std::optional<trace::Time> time_between(const StepTimes& times, const trace::Process& process) {
  if (!times.are_calls || times.steps.empty()) return std::nullopt;
  trace::Time sum{};
  trace::Time reached = times.steps[0].begin;
  for (const StepTime& step : times.steps) {
    // Between two windows, steps of which nothing is known lie too.
    if (step.begin > reached && paused_during(process, reached, step.begin) == trace::Time{})
      sum += step.begin - reached;
    reached = std::max(reached, step.end());
  }
  return sum;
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
      pattern_(options_.steps, steps_),
      ops_(options_.has_gpu_work),
      gpu_(steps_),
      ranges_(options_.steps, steps_) {}

void Analyzer::on_process(const trace::Process& process) {
  process_ = process;
  gpu_.on_process(process);
  source_totals_.on_process(process);
  memory_.on_process(process);
  ranges_.on_process(process);
  ops_.on_process(peaks_of(process.devices));
  if (!process.is_main) return;
  peaks_ = peaks_of(process.devices);
  between_steps_ = time_between(options_.steps, process);
  const std::vector<StepTime>& steps = options_.steps.steps;
  const auto outlined = std::ranges::find(steps, options_.outlined_step, &StepTime::number);
  evidence_.emplace(options_.steps, steps_, process.sources, options_.gpu_coverage, pattern_,
                    outlined != steps.end() ? static_cast<std::size_t>(outlined - steps.begin())
                                            : pattern_.main().typical);
  evidence_->sampled.cpu.setting = process.thread_setting;
  evidence_->sampled.cpu.program_starter = process.program_starter;
}

trace::StepKind Analyzer::kind_at(trace::Time time) const {
  const std::optional<std::size_t> step =
      process_.is_main && steps_.has_steps() ? steps_.at(time) : std::nullopt;
  return step ? options_.steps.steps[*step].form.kind : trace::StepKind::unknown;
}

void Analyzer::on_op(const trace::Op& op) {
  steps_.follow_thread(op.thread.tid);
  if (op.call->op->role == trace::Role::step) [[unlikely]] {
    if (process_.is_main) evidence_->host.on_step(op);
    if (options_.on_op) options_.on_op(op, {.is_range = true}, {});
    if (!op.inferred) ranges_.on_op(op, {.is_range = true}, 0);
    return;
  }
  const OpClass& op_class = classifier_.of(op);
  const OpTotals::Counted counted = ops_.add(op, op_class);
  if (options_.on_op) options_.on_op(op, op_class, counted.work);
  source_totals_.on_op(op, kind_at(op.begin));
  ranges_.on_op(op, op_class, counted.work.flops);
  if (process_.is_main) {
    add_evidence(op, op_class, counted);
  } else if (evidence_ && op.thread.name == kLoaderWorkerName) {
    evidence_->host.on_worker_op(op.end);
  }
}

void Analyzer::add_evidence(const trace::Op& op, const OpClass& op_class,
                            OpTotals::Counted counted) {
  Evidence& evidence = *evidence_;
  extend_span(op.begin, op.end);
  const OpKind kind = op_class.kind;
  if (kind == OpKind::compiled_region || kind == OpKind::guard_check ||
      kind == OpKind::compilation) {
    evidence.compilations.add(op, op_class);
  } else {
    evidence.compilations.add_other(op, op_class);
  }
  if (kind == OpKind::collective_call || kind == OpKind::host_transfer)
    evidence.host.add_collective(op, op_class);
  // The self time of a range around several steps belongs to none of them.
  std::optional<std::size_t> step = steps_.at(op.begin);
  if (step && op.end > steps_.end_of(*step) && op_class.is_range) step.reset();
  const trace::Time self = evidence.host.add(op, op_class, step);
  evidence.differences.add(op, op_class, *counted.total, step, self);
  if (step) {
    evidence.work.add(op, op_class, *step, counted.work);
    evidence.outlines.add(op, op_class, *step);
  }
  if (op_class.copies) evidence.host_copies.add(op.begin, op.self, op.cause.blamed());
}

void Analyzer::extend_span(trace::Time begin, trace::Time end) {
  first_ = std::min(first_, std::max(begin, options_.span.begin));
  last_ = std::max(last_, end);
}

void Analyzer::on_gap(const trace::Gap& gap) {
  if (process_.is_main && gap.dropped[wire::Dropped::op] > 0) evidence_->lacks_ops = true;
}

void Analyzer::on_allocation(const trace::Allocation& change) {
  memory_.on_allocation(change);
  if (process_.is_main) evidence_->memory.on_allocation(change);
}

void Analyzer::on_track_event(const trace::TrackEvent& event) {
  if (event.kind == trace::TrackEvent::Kind::slice) ranges_.on_slice(event);
  steps_.follow_thread(0);
  if (!evidence_ || event.kind != trace::TrackEvent::Kind::counter) return;
  evidence_->memory.on_counter(event);
  if (process_.is_main) evidence_->sampled.cpu.on_counter(event);
}

void Analyzer::on_sample(const trace::ThreadSample& sample) {
  ranges_.on_sample(sample);
  if (process_.is_main) {
    evidence_->sampled.on_sample(sample);
  } else if (evidence_) {
    evidence_->sampled.on_child_sample(process_, sample);
  }
}

void Analyzer::on_stall(const trace::Stall& stall) {
  ranges_.on_stall(stall);
  if (process_.is_main) evidence_->sampled.on_stall(stall);
}

void Analyzer::on_gpu_activity(const trace::GpuActivity& activity) {
  const OpClass* const op_class = ops_.class_of(activity.op);
  const bool in_operator = op_class != nullptr && !op_class->is_range;
  steps_.follow_thread(0);
  if (gpu_.add(activity, in_operator) && process_.is_main)
    evidence_->sampled.on_device_wait(activity.called(), activity.end);
  if (process_.is_main && activity.shape->is_call())
    evidence_->allocator.add(activity, in_operator, op_class != nullptr && op_class->convolves);
  if (!activity.shape->is_work()) return;
  steps_.follow_thread(activity.launch ? activity.launch->tid : 0);
  source_totals_.on_gpu_activity(activity, kind_at(activity.called()));
  const OpTotals::Counted counted = ops_.add(activity);
  if (!process_.is_main) return;
  if (counted.total != nullptr) evidence_->differences.add(activity, *counted.total);
  extend_span(activity.begin, activity.end);
  // A collective's kernel takes as long as it waits for other ranks, which is no work.
  if (const auto step = steps_.at(activity.called()); step && !activity.shape->communicates())
    evidence_->work.add(activity, *step, counted);
  if (op_class != nullptr && op_class->copies) {
    evidence_->gpu_copies.add(activity.called(), activity.end - activity.begin, activity.blamed());
  }
}

void Analyzer::on_process_end() {
  steps_.follow_thread(0);
  ranges_.on_process_end();
  source_totals_.on_process_end();
  memory_.on_process_end();
  std::optional<GpuTotals::DeviceCosts> gpu = gpu_.end_process();
  if (evidence_) evidence_->memory.on_process_end(process_);
  if (!process_.is_main) return;
  if (gpu) evidence_->gpu.emplace(std::move(*gpu));
  if (first_ < last_) evidence_->extent = last_ - first_ - paused_during(process_, first_, last_);
  evidence_->host.finish();
  evidence_->sampled.finish();
  steps_.follow_thread(0);
  breakdown_ = evidence_->breakdown();
}

void Analyzer::on_run_end() {
  if (!evidence_) return;
  Evidence& evidence = *evidence_;
  profile_ = {evidence.work.by_step(), evidence.outlines.of(evidence.outlined_step),
              evidence.sources != nullptr ? *evidence.sources : trace::SourceMap{},
              findings::describe_collections(evidence)};
  findings_ = findings_of(evidence);
  python_functions_ = python_functions_of(evidence.sampled);
  evidence_.reset();
}

Analysis Analyzer::report(std::size_t top) const {
  const auto functions =
      std::span(python_functions_).first(std::min(top, python_functions_.size()));
  std::optional<std::uint64_t> typical_step;
  if (steps_.has_steps()) typical_step = options_.steps.steps[pattern_.main().typical].number;
  return {
      .steps = options_.steps,
      .typical_step = typical_step,
      .findings = findings_,
      .breakdown = breakdown_,
      .kinds = profile_.work.empty() ? KindTotals{} : KindTotals::of(options_.steps, profile_.work),
      .between_steps = between_steps_,
      .ranges = ranges_.report(),
      .peaks = peaks_,
      .ops = ops_.ranking(top),
      .shapes = ops_.shapes(top),
      .gpu = gpu_.report(top),
      .by_source = source_totals_.report(top),
      .memory = memory_.report(top),
      .python_functions = {functions.begin(), functions.end()},
      .profile = profile_};
}

}  // namespace optap::tools
