#include "collector/scan/process_scanner.hpp"

#include <algorithm>
#include <iterator>
#include <sstream>

#include "formats/wire/rank_list.hpp"

namespace optap::collector {
namespace {

void add_group(const wire::GroupJoined& record, std::vector<trace::ProcessGroup>& groups) {
  auto group = std::ranges::find(groups, record.name, &trace::ProcessGroup::name);
  if (group == groups.end()) group = groups.emplace(group);
  *group = {record.name, record.description, record.backend_config,
            wire::parse_ranks(record.ranks)};
}

}  // namespace

void ExitStats::add(std::int32_t tid, const wire::MetadataRecord& record) {
  if (const auto* const status = std::get_if<wire::ExitStatus>(&record)) {
    if (!exit || status->has_exited != 0) exit = *status;
  } else if (const auto* const uncaught = std::get_if<wire::UncaughtException>(&record)) {
    exception = *uncaught;
    exception_tid = tid;
    traceback.clear();
  } else if (const auto* const frame = std::get_if<wire::TracebackFrame>(&record)) {
    if (traceback.size() < wire::kMostTracebacks * wire::kMostTracebackFrames)
      traceback.push_back(*frame);
  }
}

void DirectHookStats::add(const wire::OpPaths& paths) {
  ops += paths.ops;
  direct += paths.direct;
  if (!paths.obstacle.empty()) obstacle = paths.obstacle;
  std::istringstream names(paths.disputed);
  disputed.insert(std::istream_iterator<std::string>(names), {});
}

std::optional<double> DirectHookStats::share() const {
  if (ops == 0) return std::nullopt;
  return static_cast<double>(direct) / static_cast<double>(ops);
}

void ProcessScanner::on_record(const capture::Record& record) {
  calls_.on_record(record);
  std::visit([this](const auto& one) { scan(one); }, record);
}

void ProcessScanner::scan(const capture::ThreadStart& start) {
  totals_.threads.push_back({start.info.tid, start.info.torch_thread, start.info.name});
  if (!live_) totals_.ranges.on_thread();
}

void ProcessScanner::on_begin(const capture::Begin& begin) {
  calls_.on_begin(begin);
  begin_op(begin, nullptr);
}

void ProcessScanner::on_end(const capture::End& end) {
  calls_.on_end(end);
  end_op(end);
}

void ProcessScanner::begin_op(const capture::Begin& begin, const capture::OpForm* form) {
  ++totals_.ops;
  ++totals_.unfinished_ops;
  totals_.has_async_ops |= begin.call->async;
  if (begin.call->inputs.is_partial()) ++totals_.partial_arguments;
  totals_.latest = std::max(totals_.latest, begin.ticks);
  totals_.threads[begin.thread].active = true;
  step_finder_.on_begin(begin, form);
  if (!live_) totals_.ranges.on_begin(begin);
}

void ProcessScanner::end_op(const capture::End& end) {
  if (!end.unfinished) --totals_.unfinished_ops;
  if (end.result->is_partial()) ++totals_.partial_arguments;
  totals_.latest = std::max(totals_.latest, end.ticks);
  step_finder_.on_end(end);
  if (!live_) totals_.ranges.on_end(end);
}

// Few ops bear on steps or ranges. The rest need only be counted.
void ProcessScanner::on_ops(const capture::OpBatch& batch) {
  struct Direct {
    ProcessScanner& scanner;
    const capture::OpForm* form;

    void on_begin(const capture::Begin& begin) const { scanner.begin_op(begin, form); }
    void on_end(const capture::End& end) const { scanner.end_op(end); }
  };
  calls_.on_ops(batch);
  for (std::span<const capture::OpRecord> rest = batch.records; !rest.empty();) {
    const capture::OpRecord& first = rest.front();
    std::size_t taken = first.is_begin && first.is_plain ? skip_plain_ops(batch.thread, rest) : 0;
    const Direct direct{*this, first.form};
    if (taken == 0) batch.pass(rest[taken++], direct);
    rest = rest.subspan(taken);
  }
}

std::size_t ProcessScanner::skip_plain_ops(capture::ThreadIndex thread,
                                           std::span<const capture::OpRecord> records) {
  if (!step_finder_.only_counts_plain_ops(thread)) return 0;
  records = records.first(step_finder_.before_marker(records));
  std::size_t whole = 0;
  std::ptrdiff_t depth = 0;
  for (std::size_t index = 0; index < records.size() && records[index].is_plain && depth >= 0;) {
    depth += records[index++].is_begin ? 1 : -1;
    whole = depth == 0 ? index : whole;
  }
  if (whole == 0) return 0;
  totals_.ops += whole / 2;
  totals_.latest = std::max(totals_.latest, records[whole - 1].ticks);
  totals_.threads[thread].active = true;
  step_finder_.count_plain_ops(thread, records.first(whole));
  if (!live_) totals_.ranges.on_whole_ops(thread, records.first(whole));
  return whole;
}

void ProcessScanner::scan(const capture::Gap& gap) {
  if (gap.loses_ops()) ++totals_.gaps;
  totals_.dropped_ops += gap.dropped[wire::Dropped::op];
  totals_.dropped_ends += gap.dropped[wire::Dropped::end];
  totals_.gpu.loss.dropped += gap.dropped[wire::Dropped::gpu_record];
  totals_.dropped_allocations += gap.dropped[wire::Dropped::allocation];
  totals_.dropped_calls += gap.dropped[wire::Dropped::python_call];
  totals_.dropped_track_events += gap.dropped[wire::Dropped::track_event];
  totals_.stalled = std::min(totals_.stalled + gap.stalled, std::chrono::nanoseconds::max() / 1024);
}

void ProcessScanner::scan(const capture::Metadata& metadata) {
  const auto& [thread, record] = metadata;
  if (const auto* const torch = std::get_if<wire::TorchLoaded>(&record)) totals_.torch = *torch;
  if (const auto* const torch = std::get_if<wire::TorchThread>(&record))
    totals_.threads[thread].torch_thread = torch->number;
  if (const auto* const renamed = std::get_if<wire::ThreadRenamed>(&record))
    totals_.threads[thread].name = renamed->name;
  if (const auto* const python = std::get_if<wire::PythonLoaded>(&record))
    totals_.python = python->release;
  if (const auto* const torch = std::get_if<wire::TorchRelease>(&record))
    totals_.torch_release = torch->release;
  if (const auto* const diagnostic = std::get_if<wire::StackDiagnostic>(&record))
    totals_.stack_diagnostics.insert(diagnostic->text);
  if (const auto* const paths = std::get_if<wire::OpPaths>(&record))
    totals_.direct_hooks.add(*paths);
  if (const auto* const batch = std::get_if<wire::GpuClock>(&record))
    gpu_batches_ = {gpu_batches_.second, {batch->ticks}};
  step_finder_.on_metadata(thread, record);
  if (const auto* const rank = std::get_if<wire::RankJoined>(&record)) totals_.rank = *rank;
  if (const auto* const group = std::get_if<wire::GroupJoined>(&record))
    add_group(*group, totals_.groups);
  if (!live_) totals_.sources.add(record);
  if (!live_) totals_.ending.add(totals_.threads[thread].tid, record);
  totals_.gpu.add(record);
  totals_.sampling.add(record);
  totals_.replay.add(record, live_);
}

void ProcessScanner::scan(const capture::Position& position) {
  totals_.threads[position.thread].active = true;
  totals_.latest = std::max(totals_.latest, position.ticks);
  if (position.is_call) ++totals_.call_records;
  if (!live_ && !position.is_call) totals_.ranges.on_stack(position.thread, position.stack);
}

void ProcessScanner::scan(const capture::Allocation& allocation) {
  totals_.threads[allocation.thread].active = true;
  ++totals_.allocations;
}

void ProcessScanner::scan(const capture::Launch& launch) {
  totals_.threads[launch.thread].active = true;
  totals_.gpu.add_launch(totals_.threads[launch.thread].tid, launch.correlation);
}

void ProcessScanner::scan(const capture::TrackEvent& event) {
  totals_.threads[event.thread].active = true;
  totals_.latest = std::max(totals_.latest, event.ticks);
  ++totals_.track_events;
}

void ProcessScanner::scan(const capture::WindowBoundary& boundary) {
  totals_.boundaries.push_back(boundary);
  if (!boundary.opens) totals_.gpu.close_window();
  if (!boundary.opens && totals_.gpu.unanswered_launches() > 0)
    totals_.awaiting_gpu.emplace_back(gpu_batches_.first, boundary.ticks);
  step_finder_.on_boundary(boundary);
}

ProcessStats ProcessScanner::stats() const {
  ProcessStats stats = totals_;
  stats.active_threads =
      static_cast<std::uint64_t>(std::ranges::count(stats.threads, true, &ThreadStats::active));
  stats.steps = step_finder_.steps(calls_);
  return stats;
}

}  // namespace optap::collector
