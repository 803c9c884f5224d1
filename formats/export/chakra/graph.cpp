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

const Graph::Links* Graph::add(const PendingNode& task) {
  end_ops_until(task.called);
  switch (task.kind) {
    case PendingNode::Kind::op:
    case PendingNode::Kind::background:
      add_op(task);
      break;
    case PendingNode::Kind::transfer:
      add_transfer(task);
      break;
    case PendingNode::Kind::gpu_work:
      add_gpu_work(task);
      break;
    case PendingNode::Kind::stream_wait:
    case PendingNode::Kind::host_wait:
      add_wait(task);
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

void Graph::start_node(const PendingNode& task) {
  const auto parent = static_cast<std::uint64_t>(task.parent);
  links_.id = task.id != trace::OpId::none ? static_cast<std::uint64_t>(task.id) : spare_id_++;
  links_.parent = open_ids_.contains(parent) || ended_.find(parent) != nullptr ? parent : 0;
  links_.data.clear();
  const Thread& thread = threads_[task.tid];
  depend_on(thread.last);
  for (const auto& [stream, work] : thread.awaited) depend_on(work.node);
}

void Graph::follow_tensors(const PendingNode& task) {
  for (const std::uint64_t id : task.reads) {
    if (const Source* const source = sources_.find(id)) {
      depend_on(source->node);
      if (source->tid != task.tid) depend_on(source->last_inside);
    }
  }
  for (const std::uint64_t id : task.writes) {
    if (const Source* const source = sources_.find(id)) depend_on(source->transfer_reading);
  }
}

void Graph::add_op(const PendingNode& task) {
  start_node(task);
  follow_tensors(task);
  const bool holds_ops = task.kind == PendingNode::Kind::op;
  if (holds_ops) {
    Thread& thread = threads_[task.tid];
    if (thread.transfer && thread.transfer->returned <= task.begin) {
      if (thread.transfer->done <= task.begin) depend_on(thread.transfer->node);
      thread.transfer.reset();
    }
    thread.last = links_.id;
    thread.awaited.clear();
  }
  open_[{task.end, ~links_.id}] = {links_.id, task.tid, holds_ops, task.writes};
  open_ids_.insert(links_.id);
}

void Graph::add_transfer(const PendingNode& task) {
  start_node(task);
  follow_tensors(task);
  Thread& thread = threads_[task.tid];
  for (const std::uint64_t id : task.reads) {
    Source* const known = sources_.find(id);
    (known != nullptr ? *known : sources_.put(id, {})).transfer_reading = links_.id;
  }
  // The result counts from now, since Gloo wakes those who wait before it reports the end.
  for (const std::uint64_t id : task.writes)
    sources_.put(id, {links_.id, thread.last, 0, task.tid, true});
  thread.transfer = {links_.id, task.returned, task.blocks ? task.returned : task.end};
}

void Graph::add_gpu_work(const PendingNode& task) {
  start_node(task);
  depend_on(links_.parent);
  const StreamKey key(task.context, task.stream);
  Stream& stream = streams_[key];
  Frontier next{{key, {links_.id, task.begin, task.end}}};
  for (const auto& [other, work] : stream.before(UINT64_MAX)) {
    // Of two threads that launch at once, either may reach the stream first.
    if (work.begin > task.begin) {
      next[other] = work;
    } else {
      depend_on(work.node);
    }
  }
  stream.record(task.correlation, std::move(next));
}

void Graph::add_wait(const PendingNode& task) {
  const bool on_host = task.kind == PendingNode::Kind::host_wait;
  const StreamKey own(task.context, task.stream);
  Frontier waiting = on_host ? threads_[task.tid].awaited : streams_[own].before(UINT64_MAX);
  const auto wait_for = [&](const Frontier& frontier) {
    for (const auto& [key, work] : frontier) {
      // CUPTI also reports as a wait a call that only asks whether the work is done.
      if (on_host && work.end > task.end + kDeviceClockError) continue;
      if (work.node > waiting[key].node) waiting[key] = work;
    }
  };
  if (task.awaited.stream != trace::kNoId) {
    wait_for(streams_[{task.context, task.awaited.stream}].before(task.awaited.correlation));
  } else {
    for (const auto& [key, stream] : streams_) {
      if (key == own || (key.first == task.context && task.stream == trace::kNoId))
        wait_for(stream.before(task.correlation));
    }
  }
  if (on_host) {
    threads_[task.tid].awaited = std::move(waiting);
  } else {
    streams_[own].record(task.correlation, std::move(waiting));
  }
}

}  // namespace optap::chakra
