#include "tools/processor/gpu/gpu_event_builder.hpp"

#include <algorithm>
#include <utility>

namespace optap::tools {
namespace {

using trace::GpuKind;

constexpr std::chrono::seconds kLongestWait{10};
constexpr std::size_t kMaxWaiting = 1 << 17;
/// Work finds its call unless this many other calls were made in between.
constexpr std::size_t kMaxOrigins = 1 << 18;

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

void GpuEventBuilder::on_metadata(const wire::MetadataRecord& note) {
  if (const auto* const pair = std::get_if<wire::GpuClock>(&note)) {
    const bool is_first = clock_.now() == trace::Time{};
    clock_.add(process_.clock.time({pair->ticks}), pair->nanoseconds);
    // A flight recorder may begin inside a batch, whose records must wait for their calls too.
    if (is_first) {
      for (Waiting& record : waiting_) record.arrival = clock_.now();
    }
    while (!waiting_.empty() && waiting_.front().arrival < clock_.now() - kLongestWait)
      pass_on_oldest();
  } else if (const auto* const loss = std::get_if<wire::GpuLoss>(&note)) {
    if (loss->dropped + loss->unreadable > 0) on_loss();
  }
}

void GpuEventBuilder::on_launch(const capture::Launch& launch) {
  Origin& origin = origin_of(unwrap(launch.correlation));
  origin.place = places_.now(launch.thread);
  origin.marked = true;
}

void GpuEventBuilder::on_activity(const capture::GpuActivity& activity) {
  const bool is_unknown = collector::has_unknown_correlation(activity);
  Waiting record{activity.shape, activity.instance,
                 is_unknown ? unique_correlation() : unwrap(activity.instance.correlation),
                 ++taken_, clock_.now()};
  if (record.shape->kind == GpuKind::event_record) return take_event_record(record);
  if (record.shape->is_call() && !is_unknown) take_call(record);
  waiting_.push_back(std::move(record));
  if (waiting_.size() > kMaxWaiting) pass_on_oldest();
}

void GpuEventBuilder::finish() {
  while (!waiting_.empty()) pass_on_oldest();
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

GpuEventBuilder::Origin& GpuEventBuilder::origin_of(std::uint64_t correlation) {
  if (!origins_.contains(correlation)) {
    origin_order_.push_back(correlation);
    if (origin_order_.size() > kMaxOrigins) {
      origins_.erase(origin_order_.front());
      origin_order_.pop_front();
    }
  }
  return origins_[correlation];
}

void GpuEventBuilder::take_call(const Waiting& call) {
  Origin& origin = origin_of(call.correlation);
  const bool launches_graph = collector::belongs_to_graph(*call.shape);
  // Of two calls that claim one id, the graph launch is the one that CUPTI may have got wrong.
  const std::tuple rank(call.shape->kind == GpuKind::runtime_call, !launches_graph,
                        call.instance.end - call.instance.begin);
  if (origin.call && rank <= origin.call_rank) return;

  const auto tid = static_cast<std::int32_t>(call.shape->thread);
  const auto [begin, end] = clock_.span(call.instance.begin, call.instance.end, call.arrival);
  origin.call = {.tid = tid, .begin = begin, .first = true};
  origin.launches_graph = launches_graph;
  origin.call_rank = rank;
  origin.call_number = call.number;
  const std::optional<LaunchContext> by_time = places_.find(tid, begin + (end - begin) / 2);
  if (!origin.marked) {
    origin.place = by_time.value_or(LaunchContext{});
  } else if (by_time && !call.shape->imported) {
    origin.times_agree = by_time->op == origin.place.op;
  }
}

void GpuEventBuilder::take_event_record(const Waiting& record) {
  event_order_.emplace_back(record.shape->context, record.instance.amount, record.correlation);
  event_records_[event_order_.back()] = record.shape->stream;
  if (event_order_.size() > kMaxOrigins) {
    event_records_.erase(event_order_.front());
    event_order_.pop_front();
  }
}

std::optional<trace::EventRecord> GpuEventBuilder::awaited_by(const Waiting& wait) const {
  auto found =
      event_records_.lower_bound({wait.shape->context, wait.instance.amount, wait.correlation});
  if (found == event_records_.begin()) return std::nullopt;
  const auto [context, event, correlation] = (--found)->first;
  if (context != wait.shape->context || event != wait.instance.amount) return std::nullopt;
  return trace::EventRecord{found->second, correlation};
}

void GpuEventBuilder::pass_on_oldest() {
  Waiting record = std::move(waiting_.front());
  waiting_.pop_front();
  auto found = origins_.find(record.correlation);
  // An id is wrong if it would tie a graph to a call that launches none.
  if (found != origins_.end() && found->second.call && !found->second.launches_graph &&
      collector::belongs_to_graph(*record.shape)) {
    record.correlation = unique_correlation();
    found = origins_.end();
  }
  Origin unknown;
  Origin& origin = found != origins_.end() ? found.value() : unknown;
  if (record.shape->kind == GpuKind::kernel)
    record.shape = kernels_.shape_from(record.shape, origin.place.source);
  const trace::GpuShape& shape = *record.shape;
  if (shape.is_call() && origin.call && origin.call_number != record.number) return;

  const auto [begin, end] = clock_.span(record.instance.begin, record.instance.end, record.arrival);
  trace::GpuActivity activity{.shape = record.shape,
                              .device = shape.device,
                              .begin = begin,
                              .end = end,
                              .correlation = record.correlation,
                              .op = origin.place.op,
                              .cause = origin.place.cause.get(),
                              .amount = record.instance.amount,
                              .graph_node = record.instance.graph_node};
  if (shape.is_call()) {
    activity.times_agree = origin.times_agree;
    if (origin.call) origin.call->begin = begin;  // Later readings of the clock may have moved it.
    return sink_.on_gpu_activity(activity);
  }
  activity.launch = origin.call;
  if (origin.call) origin.call->first = false;
  if (shape.kind == GpuKind::kernel)
    activity.kernel = &kernels_.facts(record.shape, origin.place.source);
  // A call also launches the kernels that pack and unpack its tensors.
  if (origin.place.collective && shape.communicates())
    activity.collective = origin.place.collective.get();
  if (shape.kind == GpuKind::event_wait) activity.awaited = awaited_by(record);
  if (shape.is_work()) {
    ranges_.add(origin.place.range.get(), activity);
  } else if (const auto device = process_.gpu.device_of_context.find(shape.context);
             device != process_.gpu.device_of_context.end()) {
    activity.device = device->second;
  }
  sink_.on_gpu_activity(activity);
}

}  // namespace optap::tools
