#include "collector/assemble/assemble.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <stdexcept>

#include "collector/assemble/problems.hpp"

namespace optap::collector {
namespace {

using trace::Time;

struct Span {
  Time begin = Time::min();
  Time end = Time::max();
};

Span span_of(const ProcessSurvey* main, StepRange range) {
  Span span{Time::max(), Time::min()};
  for (const Step& step : steps_in(main, range)) {
    span.begin = std::min(span.begin, main->clock.time(step.begin));
    span.end = std::max(span.end, main->clock.time(step.end));
  }
  return span;
}

/// Passes the events that touch a span of time on to several sinks.
class Distributor final : public trace::EventSink {
 public:
  Distributor(std::span<trace::EventSink* const> sinks, Span span) : sinks_(sinks), span_(span) {}

  void on_process(const trace::Process& process) override { tell(&EventSink::on_process, process); }
  void on_thread(const trace::Thread& thread) override { tell(&EventSink::on_thread, thread); }
  void on_process_end() override { tell(&EventSink::on_process_end); }
  void on_run_end() override { tell(&EventSink::on_run_end); }

  void on_gap(const trace::Gap& gap) override {
    if (gap.begin < span_.end && gap.end > span_.begin) tell(&EventSink::on_gap, gap);
  }

  void on_resource(const trace::Resource& resource) override {
    tell(&EventSink::on_resource, resource);
  }

  void on_frame_span(const trace::FrameSpan& span) override {
    if (span.begin < span_.end && span.end > span_.begin) tell(&EventSink::on_frame_span, span);
  }

  void on_allocation(const trace::Allocation& allocation) override {
    if (allocation.time < span_.end && allocation.time >= span_.begin)
      tell(&EventSink::on_allocation, allocation);
  }

  // GPU work goes with the step that asked for it, however late it ran.
  void on_gpu_activity(const trace::GpuActivity& activity) override {
    if (activity.called() < span_.end && activity.called() >= span_.begin)
      tell(&EventSink::on_gpu_activity, activity);
  }

  void on_gpu_range(const trace::GpuRange& range) override {
    if (range.first_call < span_.end && range.last_call >= span_.begin)
      tell(&EventSink::on_gpu_range, range);
  }

  void on_op(const trace::Op& op) override {
    if (op.begin >= span_.end) return;
    if (op.end <= span_.begin || (op.call->async && op.begin < span_.begin)) {
      if (op.overlaps && !op.call->async) outlived_[op.id] = op.parent;
      return;
    }
    if (outlived_.empty()) return tell(&EventSink::on_op, op);
    trace::Op adopted = op;
    while (outlived_.contains(adopted.parent)) adopted.parent = outlived_[adopted.parent];
    tell(&EventSink::on_op, adopted);
  }

 private:
  template <class Method, class... Event>
  void tell(Method method, const Event&... event) {
    for (trace::EventSink* sink : sinks_) (sink->*method)(event...);
  }

  std::span<trace::EventSink* const> sinks_;
  Span span_;
  /// The parents of ranges that were left out while something inside them was still open.
  std::map<trace::OpId, trace::OpId> outlived_;
};

std::vector<std::pair<Time, Time>> pauses_of(const ProcessSurvey& process) {
  std::vector<std::pair<Time, Time>> pauses;
  for (std::size_t index = 1; index < process.edges.size(); ++index) {
    if (process.edges[index].opens && !process.edges[index - 1].opens) {
      pauses.emplace_back(process.clock.time(process.edges[index - 1].ticks),
                          process.clock.time(process.edges[index].ticks));
    }
  }
  return pauses;
}

/// Not if the survey has several ranks in it, as that of a whole run may.
bool knows_groups(const RunSurvey& survey) {
  const ProcessSurvey* const main = survey.main_process();
  return main != nullptr && main->rank && (survey.rank || main->rank->world_size == 1);
}

NextIds first_ids(const RunSurvey& survey) {
  const trace::OpId last_reserved = knows_groups(survey) ? trace::kGroupsId : trace::OpId::process;
  NextIds ids{.op = static_cast<std::uint64_t>(last_reserved) + 1};
  ids.tensor = ids.op;
  for (const ProcessSurvey& process : survey.processes) {
    ids.tensor += process.threads.size() + process.ops + process.steps.list.size();
  }
  return ids;
}

}  // namespace

std::vector<Step> steps_in(const ProcessSurvey* main, StepRange range) {
  const std::span<const Step> all = main != nullptr ? main->steps.list : std::span<const Step>();
  if (all.empty()) throw std::runtime_error("this run has no steps; see --step-marker");
  std::vector<Step> chosen;
  for (const Step& step : all) {
    if (step.number >= range.first && step.number < range.end) chosen.push_back(step);
  }
  if (chosen.empty()) {
    throw std::runtime_error(fmt::format("this run has none of those steps: it has {} to {}",
                                         all.front().number, all.back().number));
  }
  return chosen;
}

trace::Run describe_run(const RunSurvey& survey) {
  trace::Run run{.id = survey.id};
  if (const auto& started = survey.journal.started) {
    run.host = started->host;
    run.start = started->origin.monotonic;
    run.unix_offset = started->unix_time - started->origin.monotonic;
  }
  if (const ProcessSurvey* const main = survey.main_process()) {
    run.devices = main->gpu.device_list();
    if (knows_groups(survey)) {
      run.backend = main->rank->backend;
      run.groups = main->groups;
    }
  }
  if (survey.rank) {
    run.rank = survey.rank->rank;
    run.world_size = survey.rank->world_size;
  }
  for (Problem& problem : find_problems(survey)) run.problems.push_back(std::move(problem.message));
  if (survey.journal.started && !survey.journal.started->sources.arguments) {
    run.problems.emplace_back("inputs and outputs were not recorded (--no-args)");
  }
  return run;
}

void assemble_run(const capture::RunFiles& files, const RunSurvey& survey,
                  const AssembleOptions& options, std::span<trace::EventSink* const> sinks) {
  const ProcessSurvey* const main = survey.main_process();
  Distributor out(sinks, options.steps ? span_of(main, *options.steps) : Span{});
  NextIds ids = first_ids(survey);

  const auto assemble = [&](const ProcessSurvey& process) {
    std::vector<const trace::GeneratedFile*> generated;
    generated.reserve(process.replay.files.size());
    for (const auto& [number, file] : process.replay.files) generated.push_back(&file);
    out.on_process({.pid = process.process.pid,
                    .program = process.process.program,
                    .is_main = &process == main,
                    .sources = &process.sources,
                    .devices = process.gpu.device_list(),
                    .generated = std::move(generated),
                    .read_content = [&](const auto& id) { return survey.contents.read(id); },
                    .begin = process.clock.time(process.process.start),
                    .end = process.clock.time(std::max(process.latest, process.process.start)),
                    .pauses = pauses_of(process)});
    Assembler assembler(survey, process, ids, options.detail, out);
    // The work of a collective is tied to its call by a tensor. And where the survey stopped at a
    // damaged address, this pass must stop too.
    const bool with_addresses = options.detail.tensor_ids || process.has_async_ops ||
                                process.allocations > 0 || !survey.damage.empty();
    capture::read_process(files.processes.at(process.number), assembler, options.progress,
                          with_addresses);
    assembler.finish();
    out.on_process_end();
  };
  if (main != nullptr) assemble(*main);
  for (const ProcessSurvey& process : survey.processes) {
    if (&process != main && process.has_events()) assemble(process);
  }
  if (options.detail.resources) survey.cubins.export_all(files, out);
  out.on_run_end();
}

}  // namespace optap::collector
