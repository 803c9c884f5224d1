#include "tools/processor/gpu/gpu_event_builder.hpp"

#include <algorithm>
#include <utility>

namespace optap::tools {
namespace {

using trace::GpuKind;

constexpr std::chrono::seconds kLongestWait{10};
constexpr std::size_t kMaxPending = 1 << 17;
/// Work finds its call unless this many other calls were made in between.
constexpr std::size_t kMaxCorrelations = 1 << 18;

trace::Time first_offset(const collector::RunStats& run) {
  const auto& started = run.journal.started;
  return started ? started->origin.monotonic - started->unix_time : trace::Time{};
}

}  // namespace

GpuEventBuilder::GpuEventBuilder(const collector::RunStats& run,
                                 const collector::ProcessStats& process,
                                 std::uint64_t& last_correlation, trace::EventSink& sink)
    : process_(process),
      sink_(sink),
      last_correlation_(last_correlation),
      first_correlation_(last_correlation),
      clock_(first_offset(run)),
      ranges_(sink),
      kernels_(run.cubins, process) {}

void GpuEventBuilder::on_metadata(const wire::MetadataRecord& metadata) {
  if (const auto* const pair = std::get_if<wire::GpuClock>(&metadata)) {
    const bool is_first = clock_.now() == trace::Time{};
    clock_.add(process_.clock.time({pair->ticks}), pair->nanoseconds);
    // A flight recorder may begin inside a batch, whose records must wait for their calls too.
    if (is_first) {
      for (PendingRecord& record : pending_) record.arrival = clock_.now();
    }
    while (!pending_.empty() && pending_.front().arrival < clock_.now() - kLongestWait)
      emit_oldest();
  } else if (const auto* const loss = std::get_if<wire::GpuLoss>(&metadata)) {
    if (loss->dropped + loss->unreadable > 0) on_loss();
  }
}

void GpuEventBuilder::on_launch(const capture::Launch& launch) {
  Correlation& entry = entry_of(unwrap(launch.correlation));
  entry.context = contexts_.now(launch.thread);
  entry.is_exact = true;
}

void GpuEventBuilder::on_activity(const capture::GpuActivity& activity) {
  const bool is_unknown = collector::has_unknown_correlation(activity);
  PendingRecord record{activity.shape, activity.instance,
                       is_unknown ? unique_correlation() : unwrap(activity.instance.correlation),
                       ++records_seen_, clock_.now()};
  if (record.shape->kind == GpuKind::event_record) return add_event_record(record);
  if (record.shape->is_call() && !is_unknown) add_call(record);
  pending_.push_back(std::move(record));
  if (pending_.size() > kMaxPending) emit_oldest();
}

void GpuEventBuilder::finish() {
  while (!pending_.empty()) emit_oldest();
  ranges_.finish();
}

// CUPTI's ids have 32 bits, which a long job uses up. Each is taken as the nearest that it can be.
std::uint64_t GpuEventBuilder::unwrap(std::uint32_t correlation) {
  const std::int64_t highest = highest_unwrapped_.value_or(correlation);
  const std::int64_t nearest =
      highest + static_cast<std::int32_t>(correlation - static_cast<std::uint32_t>(highest));
  highest_unwrapped_ = std::max(highest, nearest);
  const std::uint64_t unique =
      first_correlation_ + (nearest < 0 ? correlation : static_cast<std::uint64_t>(nearest));
  last_correlation_ = std::max(last_correlation_, unique);
  return unique;
}

// These lie far above CUPTI's own, and like those they rise from process to process.
std::uint64_t GpuEventBuilder::unique_correlation() {
  constexpr std::uint64_t kFirst = std::uint64_t{1} << 48;
  const std::uint64_t number = first_correlation_ + ++unknown_correlations_;
  last_correlation_ = std::max(last_correlation_, number);
  return kFirst + number;
}

GpuEventBuilder::Correlation& GpuEventBuilder::entry_of(std::uint64_t correlation) {
  if (!correlations_.contains(correlation)) {
    correlation_order_.push_back(correlation);
    if (correlation_order_.size() > kMaxCorrelations) {
      correlations_.erase(correlation_order_.front());
      correlation_order_.pop_front();
    }
  }
  return correlations_[correlation];
}

void GpuEventBuilder::add_call(const PendingRecord& call) {
  Correlation& entry = entry_of(call.correlation);
  const bool launches_graph = collector::belongs_to_graph(*call.shape);
  // Of two calls that claim one id, the graph launch is the one that CUPTI may have got wrong.
  const std::tuple rank(call.shape->kind == GpuKind::runtime_call, !launches_graph,
                        call.instance.end - call.instance.begin);
  if (entry.call && rank <= entry.call_rank) return;

  const auto tid = static_cast<std::int32_t>(call.shape->thread);
  const auto [begin, end] = clock_.span(call.instance.begin, call.instance.end, call.arrival);
  entry.call = {.tid = tid, .begin = begin, .first = true};
  entry.launches_graph = launches_graph;
  entry.call_rank = rank;
  entry.call_number = call.number;
  const std::optional<LaunchContext> by_time = contexts_.find(tid, begin + (end - begin) / 2);
  if (!entry.is_exact) {
    entry.context = by_time.value_or(LaunchContext{});
  } else if (by_time && !call.shape->imported) {
    entry.times_agree = by_time->op == entry.context.op;
  }
}

void GpuEventBuilder::add_event_record(const PendingRecord& record) {
  event_order_.emplace_back(record.shape->context, record.instance.amount, record.correlation);
  event_records_[event_order_.back()] = record.shape->stream;
  if (event_order_.size() > kMaxCorrelations) {
    event_records_.erase(event_order_.front());
    event_order_.pop_front();
  }
}

std::optional<trace::EventRecord> GpuEventBuilder::awaited_by(const PendingRecord& wait) const {
  auto found =
      event_records_.lower_bound({wait.shape->context, wait.instance.amount, wait.correlation});
  if (found == event_records_.begin()) return std::nullopt;
  const auto [context, event, correlation] = (--found)->first;
  if (context != wait.shape->context || event != wait.instance.amount) return std::nullopt;
  return trace::EventRecord{found->second, correlation};
}

void GpuEventBuilder::emit_oldest() {
  PendingRecord record = std::move(pending_.front());
  pending_.pop_front();
  auto found = correlations_.find(record.correlation);
  // An id is wrong if it would tie a graph to a call that launches none.
  if (found != correlations_.end() && found->second.call && !found->second.launches_graph &&
      collector::belongs_to_graph(*record.shape)) {
    record.correlation = unique_correlation();
    found = correlations_.end();
  }
  Correlation unknown;
  Correlation& entry = found != correlations_.end() ? found.value() : unknown;
  if (record.shape->kind == GpuKind::kernel)
    record.shape = kernels_.shape_from(record.shape, entry.context.source);
  const trace::GpuShape& shape = *record.shape;
  if (shape.is_call() && entry.call && entry.call_number != record.number) return;

  const auto [begin, end] = clock_.span(record.instance.begin, record.instance.end, record.arrival);
  trace::GpuActivity activity{.shape = record.shape,
                              .device = shape.device,
                              .begin = begin,
                              .end = end,
                              .correlation = record.correlation,
                              .op = entry.context.op,
                              .cause = entry.context.cause.get(),
                              .amount = record.instance.amount,
                              .graph_node = record.instance.graph_node};
  if (shape.is_call()) {
    activity.times_agree = entry.times_agree;
    if (entry.call) entry.call->begin = begin;  // Later readings of the clock may have moved it.
    return sink_.on_gpu_activity(activity);
  }
  activity.launch = entry.call;
  if (shape.graph != 0) activity.captured = graph_nodes_.find(activity.graph_node);
  if (entry.call) entry.call->first = false;
  if (shape.kind == GpuKind::kernel)
    activity.kernel = &kernels_.facts(record.shape, entry.context.source);
  // A call also launches the kernels that pack and unpack its tensors.
  if (entry.context.collective && shape.communicates())
    activity.collective = entry.context.collective.get();
  if (shape.kind == GpuKind::event_wait) activity.awaited = awaited_by(record);
  if (shape.is_work()) {
    ranges_.add(entry.context.range.get(), activity);
  } else if (const auto device = process_.gpu.device_of_context.find(shape.context);
             device != process_.gpu.device_of_context.end()) {
    activity.device = device->second;
  }
  sink_.on_gpu_activity(activity);
}

}  // namespace optap::tools
