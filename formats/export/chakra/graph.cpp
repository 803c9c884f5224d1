#include "formats/export/chakra/graph.hpp"

#include <algorithm>
#include <iterator>

namespace optap::chakra {
namespace {

/// A wait finds its event unless the event's stream has had this many calls since.
constexpr std::size_t kStreamHistory = 4096;
/// This is how far the times of a device may be from those of the host.
constexpr std::chrono::microseconds kDeviceClockError{20};

}  // namespace

Graph::Frontier Graph::Stream::before(std::uint64_t correlation) const {
  const auto after = std::ranges::partition_point(
      history, [&](const auto& entry) { return entry.first < correlation; });
  return after != history.begin() ? std::prev(after)->second : Frontier{};
}

void Graph::Stream::record(std::uint64_t correlation, Frontier frontier) {
  if (!history.empty()) correlation = std::max(correlation, history.back().first);
  history.emplace_back(correlation, std::move(frontier));
  if (history.size() > kStreamHistory) history.pop_front();
}

const Graph::Links* Graph::add(const PendingNode& pending) {
  end_ops_until(pending.called);
  switch (pending.kind) {
    case PendingNode::Kind::op:
    case PendingNode::Kind::background:
      add_op(pending);
      break;
    case PendingNode::Kind::transfer:
      add_transfer(pending);
      break;
    case PendingNode::Kind::gpu_work:
      add_gpu_work(pending);
      break;
    case PendingNode::Kind::stream_wait:
    case PendingNode::Kind::host_wait:
      add_wait(pending);
      return nullptr;
  }
  // A feeder takes one entry off a node for each node that ends.
  std::ranges::sort(links_.data);
  links_.data.erase(std::ranges::unique(links_.data).begin(), links_.data.end());
  return &links_;
}

void Graph::end_ops_until(trace::Time time) {
  while (!open_.empty() && open_.begin()->first.first <= time) {
    const OpenOp& op = open_.begin()->second;
    const Source made{op.id, op.holds_ops ? threads_[op.tid].last : op.id, 0, op.tid};
    for (const std::uint64_t id : op.writes) {
      // An op that starts a transfer returns the buffer before the transfer has filled it.
      const Source* const known = sources_.find(id);
      if (known == nullptr || !known->is_transfer || known->last_inside < op.id)
        sources_.put(id, made);
    }
    ended_.put(op.id, true);
    open_ids_.erase(op.id);
    open_.erase(open_.begin());
  }
}

void Graph::depend_on(std::uint64_t node) {
  if (node != 0) links_.data.push_back(node);
}

void Graph::start_node(const PendingNode& pending) {
  const auto parent = static_cast<std::uint64_t>(pending.parent);
  links_.id =
      pending.id != trace::OpId::none ? static_cast<std::uint64_t>(pending.id) : spare_id_++;
  links_.parent = open_ids_.contains(parent) || ended_.find(parent) != nullptr ? parent : 0;
  links_.data.clear();
  const Thread& thread = threads_[pending.tid];
  depend_on(thread.last);
  for (const auto& [stream, work] : thread.awaited) depend_on(work.node);
}

void Graph::follow_tensors(const PendingNode& pending) {
  for (const std::uint64_t id : pending.reads) {
    if (const Source* const source = sources_.find(id)) {
      depend_on(source->node);
      if (source->tid != pending.tid) depend_on(source->last_inside);
    }
  }
  for (const std::uint64_t id : pending.writes) {
    if (const Source* const source = sources_.find(id)) depend_on(source->transfer_reading);
  }
}

void Graph::add_op(const PendingNode& pending) {
  start_node(pending);
  follow_tensors(pending);
  const bool holds_ops = pending.kind == PendingNode::Kind::op;
  if (holds_ops) {
    Thread& thread = threads_[pending.tid];
    if (thread.transfer && thread.transfer->returned <= pending.begin) {
      if (thread.transfer->done <= pending.begin) depend_on(thread.transfer->node);
      thread.transfer.reset();
    }
    thread.last = links_.id;
    thread.awaited.clear();
  }
  open_[{pending.end, ~links_.id}] = {links_.id, pending.tid, holds_ops, pending.writes};
  open_ids_.insert(links_.id);
}

void Graph::add_transfer(const PendingNode& pending) {
  start_node(pending);
  follow_tensors(pending);
  Thread& thread = threads_[pending.tid];
  for (const std::uint64_t id : pending.reads) {
    Source* const known = sources_.find(id);
    (known != nullptr ? *known : sources_.put(id, {})).transfer_reading = links_.id;
  }
  // The result counts from now, since Gloo wakes those who wait before it reports the end.
  for (const std::uint64_t id : pending.writes)
    sources_.put(id, {links_.id, thread.last, 0, pending.tid, true});
  thread.transfer = {links_.id, pending.returned, pending.blocks ? pending.returned : pending.end};
}

void Graph::add_gpu_work(const PendingNode& pending) {
  start_node(pending);
  depend_on(links_.parent);
  const StreamKey key(pending.context, pending.stream);
  Stream& stream = streams_[key];
  Frontier next{{key, {links_.id, pending.begin, pending.end}}};
  for (const auto& [other, work] : stream.before(UINT64_MAX)) {
    // Of two threads that launch at once, either may reach the stream first.
    if (work.begin > pending.begin) {
      next[other] = work;
    } else {
      depend_on(work.node);
    }
  }
  stream.record(pending.correlation, std::move(next));
}

void Graph::add_wait(const PendingNode& pending) {
  const bool on_host = pending.kind == PendingNode::Kind::host_wait;
  const StreamKey own(pending.context, pending.stream);
  Frontier waiting = on_host ? threads_[pending.tid].awaited : streams_[own].before(UINT64_MAX);
  const auto wait_for = [&](const Frontier& frontier) {
    for (const auto& [key, work] : frontier) {
      // CUPTI also reports as a wait a call that only asks whether the work is done.
      if (on_host && work.end > pending.end + kDeviceClockError) continue;
      if (work.node > waiting[key].node) waiting[key] = work;
    }
  };
  if (pending.awaited.stream != trace::kNoId) {
    wait_for(
        streams_[{pending.context, pending.awaited.stream}].before(pending.awaited.correlation));
  } else {
    for (const auto& [key, stream] : streams_) {
      if (key == own || (key.first == pending.context && pending.stream == trace::kNoId))
        wait_for(stream.before(pending.correlation));
    }
  }
  if (on_host) {
    threads_[pending.tid].awaited = std::move(waiting);
  } else {
    streams_[own].record(pending.correlation, std::move(waiting));
  }
}

}  // namespace optap::chakra
