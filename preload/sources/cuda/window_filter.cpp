#include "preload/sources/cuda/window_filter.hpp"

namespace optap::preload {
namespace {

/// Ids wrap at 32 bits.
std::int32_t ids_after(std::int64_t boundary, std::uint32_t correlation) {
  return static_cast<std::int32_t>(correlation - static_cast<std::uint32_t>(boundary));
}

}  // namespace

void WindowFilter::prepare(Conditions conditions) {
  const std::scoped_lock lock(mutex_);
  node_runs_.clear();
  graphs_.clear();
  all_graphs_ = {};
  has_wrong_graph_ids_ = conditions.has_wrong_graph_ids;
  counts_graphs_ = !conditions.has_earlier_work;
  first_id_ = conditions.has_earlier_work ? kAwaited : kNoBoundary;
  end_id_ = kAwaited;
  stage_ = Stage::opening;
}

void WindowFilter::open(bool sees_launches) {
  if (!sees_launches) {
    first_id_ = end_id_ = kNoBoundary;
    counts_graphs_ = false;
  }
  stage_ = Stage::open;
}

bool WindowFilter::on_launch(std::uint32_t correlation) {
  const Stage stage = stage_.load(std::memory_order_relaxed);
  if (stage != Stage::open && stage != Stage::closed) return false;
  std::atomic<std::int64_t>& boundary = stage == Stage::open ? first_id_ : end_id_;
  if (std::int64_t awaited = kAwaited; boundary.load(std::memory_order_relaxed) == kAwaited)
    boundary.compare_exchange_strong(awaited, correlation);
  return stage == Stage::open;
}

void WindowFilter::on_graph_launch(std::uint32_t graph) {
  const std::scoped_lock lock(mutex_);
  GraphCounts& own = graphs_[graph];
  own.has_launch = true;
  if (stage_ == Stage::closed) return;
  ++own.launches;
  ++all_graphs_.launches;
}

bool WindowFilter::admits(std::uint32_t correlation) {
  constexpr std::int32_t kFarFromBoundary = 1 << 30;
  std::int64_t first = first_id_;
  if (first == kAwaited || (first >= 0 && ids_after(first, correlation) < 0)) return false;
  // The ids would come round to it again.
  if (first >= 0 && ids_after(first, correlation) > kFarFromBoundary)
    first_id_.compare_exchange_strong(first, kNoBoundary);
  const std::int64_t end = end_id_;
  return end < 0 || ids_after(end, correlation) < 0;
}

// The window's runs of a graph are its first ones. From CUPTI 13 on each thread has its own
// buffers, so graphs of different threads come back in any order, and each graph needs its own
// count. The releases that cannot name a launch's graph have one buffer for all, so one count
// serves there.
bool WindowFilter::admits_node(std::uint32_t graph, std::uint64_t node) {
  if (!counts_graphs_) return true;
  const std::scoped_lock lock(mutex_);
  const std::uint64_t run = ++node_runs_[node ^ (std::uint64_t{graph} << 40)];
  GraphCounts& own = graphs_[graph];
  if (run <= own.runs) return true;
  const GraphCounts& counts = own.has_launch ? own : all_graphs_;
  if (stage_ == Stage::closed && counts.runs >= counts.launches) return false;
  ++own.runs;
  ++all_graphs_.runs;
  return true;
}

}  // namespace optap::preload
