#include "tools/processor/process_run.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <stdexcept>

#include "collector/scan/diagnostics.hpp"

namespace optap::tools {
namespace {

using trace::Time;

/// Passes the events that touch a span of time on to several sinks.
class Distributor final : public trace::EventSink {
 public:
  Distributor(std::span<trace::EventSink* const> sinks, collector::TimeSpan span)
      : sinks_(sinks), span_(span) {}

  void on_process(const trace::Process& process) override {
    broadcast(&EventSink::on_process, process);
  }
  void on_thread(const trace::Thread& thread) override { broadcast(&EventSink::on_thread, thread); }
  void on_process_end() override { broadcast(&EventSink::on_process_end); }
  void on_run_end() override { broadcast(&EventSink::on_run_end); }

  void on_gap(const trace::Gap& gap) override {
    if (gap.begin < span_.end && gap.end > span_.begin) broadcast(&EventSink::on_gap, gap);
  }

  void on_resource(const trace::Resource& resource) override {
    broadcast(&EventSink::on_resource, resource);
  }

  void on_frame_span(const trace::FrameSpan& span) override {
    count(span.end - span.begin);
    if (span.begin < span_.end && span.end > span_.begin)
      broadcast(&EventSink::on_frame_span, span);
  }

  void on_track_event(const trace::TrackEvent& event) override {
    if (event.begin < span_.end && event.end >= span_.begin)
      broadcast(&EventSink::on_track_event, event);
  }

  void on_sample(const trace::ThreadSample& sample) override {
    count(sample.end - sample.begin);
    if (sample.begin < span_.end && sample.end > span_.begin)
      broadcast(&EventSink::on_sample, sample);
  }

  void on_stall(const trace::Stall& stall) override {
    count(stall.end - stall.begin);
    if (stall.begin < span_.end && stall.end > span_.begin) broadcast(&EventSink::on_stall, stall);
  }

  void on_allocation(const trace::Allocation& allocation) override {
    if (span_.holds(allocation.time)) broadcast(&EventSink::on_allocation, allocation);
  }

  // GPU work goes with the step that asked for it, however late it ran.
  void on_gpu_activity(const trace::GpuActivity& activity) override {
    count(activity.end - activity.begin);
    if (span_.holds(activity.called())) broadcast(&EventSink::on_gpu_activity, activity);
  }

  void on_gpu_range(const trace::GpuRange& range) override {
    if (range.first_call < span_.end && range.last_call >= span_.begin)
      broadcast(&EventSink::on_gpu_range, range);
  }

  void on_op(const trace::Op& op) override {
    count(op.end - op.begin);
    if (op.begin >= span_.end) return;
    if (op.end <= span_.begin || (op.call->async && op.begin < span_.begin)) {
      if (op.overlaps && !op.call->async) outlived_[op.id] = op.parent;
      return;
    }
    if (outlived_.empty()) return broadcast(&EventSink::on_op, op);
    trace::Op adopted = op;
    while (outlived_.contains(adopted.parent)) adopted.parent = outlived_[adopted.parent];
    broadcast(&EventSink::on_op, adopted);
  }

 private:
  void count(Time length) {
    if (__builtin_add_overflow(total_, std::max(length, Time{}).count(), &total_)) [[unlikely]] {
      throw std::runtime_error("the spans add up to more than 292 years, which is the limit");
    }
  }

  template <class Method, class... Event>
  void broadcast(Method method, const Event&... event) {
    for (trace::EventSink* sink : sinks_) (sink->*method)(event...);
  }

  std::span<trace::EventSink* const> sinks_;
  collector::TimeSpan span_;
  Time::rep total_ = 0;
  /// These are the parents of ranges that were left out while something inside them was still open.
  std::map<trace::OpId, trace::OpId> outlived_;
};

std::vector<std::pair<Time, Time>> pauses_of(const collector::ProcessStats& process) {
  std::vector<std::pair<Time, Time>> pauses;
  for (std::size_t index = 1; index < process.boundaries.size(); ++index) {
    if (process.boundaries[index].opens && !process.boundaries[index - 1].opens) {
      pauses.emplace_back(process.clock.time(process.boundaries[index - 1].ticks),
                          process.clock.time(process.boundaries[index].ticks));
    }
  }
  return pauses;
}

/// It does not if the stats hold several ranks, as those of a whole run may.
bool knows_groups(const collector::RunStats& stats) {
  const collector::ProcessStats* const main = stats.main_process();
  return main != nullptr && main->rank && (stats.rank || main->rank->world_size == 1);
}

NextIds first_ids(const collector::RunStats& stats) {
  const trace::OpId last_reserved = knows_groups(stats) ? trace::kGroupsId : trace::OpId::process;
  NextIds ids{.op = static_cast<std::uint64_t>(last_reserved) + 1};
  ids.tensor = ids.op;
  for (const collector::ProcessStats& process : stats.processes) {
    ids.tensor += process.threads.size() + process.ops + process.steps.list.size();
  }
  return ids;
}

}  // namespace

std::optional<std::uint64_t> unfinished_step(const collector::ProcessStats& process) {
  if (process.steps.list.empty()) return std::nullopt;
  // Calls on several threads may end in any order.
  if (process.steps.are_calls && process.boundaries.empty())
    return process.steps.list.back().number + 1;
  return std::ranges::max(process.steps.list, {}, &collector::Step::end).number + 1;
}

std::optional<collector::TimeSpan> find_span(const collector::ProcessStats* main, StepRange range) {
  if (main == nullptr) return std::nullopt;
  const std::optional<std::uint64_t> unfinished = unfinished_step(*main);
  // A job that ends in its first step has no whole one.
  if (!unfinished)
    return range.first == 0 && range.is_open_ended() ? std::optional(collector::TimeSpan{})
                                                     : std::nullopt;
  collector::TimeSpan span{Time::max(), Time::min()};
  Time last_end = Time::min();
  for (const collector::Step& step : main->steps.list) {
    const Time end = main->clock.time(step.end);
    last_end = std::max(last_end, end);
    if (range.holds(step.number))
      span = {std::min(span.begin, main->clock.time(step.begin)), std::max(span.end, end)};
  }
  if (range.holds(*unfinished)) span = {std::min(span.begin, last_end), Time::max()};
  return span.begin <= span.end ? std::optional(span) : std::nullopt;
}

collector::TimeSpan span_of(const collector::ProcessStats* main, StepRange range) {
  if (const std::optional<collector::TimeSpan> span = find_span(main, range)) return *span;
  if (main == nullptr || main->steps.list.empty())
    throw std::runtime_error("this run has no steps; see --step-marker");
  const std::vector<collector::Step>& all = main->steps.list;
  std::string held = fmt::format("{} to {}", all.front().number, all.back().number);
  const auto gap =
      std::ranges::adjacent_find(all, [&](const collector::Step& one, const collector::Step& next) {
        return one.number < range.first && next.number >= range.end;
      });
  if (gap != all.end())
    held += fmt::format(", but none between {} and {}", gap->number, gap[1].number);
  throw std::runtime_error("this run has none of those steps: it has " + held);
}

trace::Run describe_run(const collector::RunStats& stats) {
  trace::Run run{.id = stats.id};
  if (const auto& started = stats.journal.started) {
    run.host = started->host;
    run.start = started->origin.monotonic;
    run.unix_offset = started->unix_time - started->origin.monotonic;
  }
  if (const collector::ProcessStats* const main = stats.main_process()) {
    run.devices = main->gpu.device_list();
    if (knows_groups(stats)) {
      run.backend = main->rank->backend;
      run.groups = main->groups;
    }
  }
  if (stats.rank) {
    run.rank = stats.rank->rank;
    run.world_size = stats.rank->world_size;
  }
  for (collector::Diagnostic& diagnostic : collector::find_diagnostics(stats))
    run.diagnostics.push_back(std::move(diagnostic.message));
  if (stats.journal.started && !stats.journal.started->sources.has("arguments")) {
    run.diagnostics.emplace_back("inputs and outputs were not recorded (--no-args)");
  }
  return run;
}

void process_run(const capture::RunFiles& files, const collector::RunStats& stats,
                 const ProcessOptions& options, std::span<trace::EventSink* const> sinks) {
  const collector::ProcessStats* const main = stats.main_process();
  const collector::TimeSpan span =
      options.steps ? span_of(main, *options.steps) : collector::TimeSpan{};
  Distributor filter(sinks, span);
  std::vector<trace::EventSink*> all(options.unfiltered.begin(), options.unfiltered.end());
  if (options.steps) {
    all.push_back(&filter);
  } else {
    all.insert(all.end(), sinks.begin(), sinks.end());
  }
  Distributor out(all, {});
  NextIds ids = first_ids(stats);

  const auto build_events = [&](const collector::ProcessStats& process) {
    std::vector<const trace::GeneratedFile*> generated;
    generated.reserve(process.replay.files.size());
    for (const auto& [number, file] : process.replay.files) generated.push_back(&file);
    const bool is_only_sampled = &process != main && !process.has_events();
    const capture::Ticks latest = is_only_sampled ? process.sampling.latest : process.latest;
    out.on_process({.pid = process.process.pid,
                    .program = process.process.program,
                    .is_main = &process == main,
                    .sources = &process.sources,
                    .devices = process.gpu.device_list(),
                    .generated = std::move(generated),
                    .read_content = [&](const auto& id) { return stats.contents.read(id); },
                    .begin = process.clock.time(process.process.start),
                    .end = process.clock.time(std::max(latest, process.process.start)),
                    .pauses = pauses_of(process),
                    .is_only_sampled = is_only_sampled,
                    .thread_setting = process.sampling.thread_setting,
                    .program_starter = process.sampling.has_several_starters
                                           ? nullptr
                                           : process.sampling.program_starter,
                    .gpu_histories = std::make_shared<trace::GpuHistories>(
                        process.gpu.health.histories(process.clock, stats.journal.xids))});
    EventBuilder builder(stats, process, ids, options.detail, span, out);
    // The work of a collective is tied to its call by a tensor.
    const bool with_addresses =
        options.detail.tensor_ids || process.has_async_ops || process.allocations > 0;
    capture::read_process(files.processes.at(process.number), builder, options.progress,
                          with_addresses);
    builder.finish();
    out.on_process_end();
  };
  if (main != nullptr) build_events(*main);
  for (const collector::ProcessStats& process : stats.processes) {
    if (&process != main && (process.has_events() || process.sampling.looks > 0))
      build_events(process);
  }
  if (options.detail.resources) stats.cubins.export_all(files, out);
  out.on_run_end();
}

}  // namespace optap::tools
