#include "tools/analysis/totals/event_counts.hpp"

#include <algorithm>
#include <functional>

namespace optap::tools {

std::size_t index_of(const collector::RunStats& stats, const trace::Process& process) {
  const auto found = std::ranges::find(stats.processes, process.sources,
                                       [](const auto& one) { return &one.sources; });
  return static_cast<std::size_t>(found - stats.processes.begin());
}

EventCounts EventCounts::of_whole(const collector::RunStats& stats) {
  EventCounts counts;
  for (const collector::ProcessStats& one : stats.processes)
    counts.processes.push_back({one.ops, one.unfinished_ops, one.active_threads, one.gpu.counts});
  return counts;
}

ProcessCounts EventCounts::total() const {
  ProcessCounts sum;
  for (const ProcessCounts& one : processes) {
    sum.ops += one.ops;
    sum.unfinished_ops += one.unfinished_ops;
    sum.threads += one.threads;
    std::ranges::transform(sum.gpu, one.gpu, sum.gpu.begin(), std::plus());
  }
  return sum;
}

std::uint64_t EventCounts::active_processes() const {
  return static_cast<std::uint64_t>(std::ranges::count_if(processes, [](const ProcessCounts& one) {
    return one.ops > 0 || one.gpu != ProcessCounts().gpu;
  }));
}

void EventCounter::on_process(const trace::Process& process) {
  process_ = index_of(stats_, process);
}

void EventCounter::on_op(const trace::Op& op) {
  if (op.inferred) return;
  ProcessCounts& counts = counts_.processes[process_];
  ++counts.ops;
  if (op.unfinished) ++counts.unfinished_ops;
  if (threads_.insert(op.thread.root).second) ++counts.threads;
}

void EventCounter::on_gpu_activity(const trace::GpuActivity& activity) {
  ++counts_.processes[process_].gpu[static_cast<std::size_t>(activity.shape->kind)];
}

}  // namespace optap::tools
