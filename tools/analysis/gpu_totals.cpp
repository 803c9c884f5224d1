#include "tools/analysis/gpu_totals.hpp"

#include <algorithm>

#include "tools/analysis/ranking.hpp"

namespace optap::tools {
namespace {

using trace::Time;

/// A span counts in full unless this many separate ones have begun after it.
constexpr std::size_t kKeptSpans = 1 << 18;

}  // namespace

void Cover::add(Time begin, Time end) {
  first_ = std::min(first_, begin);
  last_ = std::max(last_, end);
  if (end > settled_until_) spans_.emplace_back(std::max(begin, settled_until_), end);
  if (spans_.size() < 2 * kKeptSpans) return;
  merge();
  const auto kept = spans_.end() - static_cast<std::ptrdiff_t>(std::min(kKeptSpans, spans_.size()));
  for (auto span = spans_.begin(); span != kept; ++span) {
    settled_ += span->second - span->first;
    settled_until_ = span->second;
  }
  spans_.erase(spans_.begin(), kept);
}

void Cover::add_within_extent(Time begin, Time end) {
  if (begin < last_ && end > first_) add(std::max(begin, first_), std::min(end, last_));
}

Time Cover::covered() {
  merge();
  Time sum = settled_;
  for (const auto& [begin, end] : spans_) sum += end - begin;
  return sum;
}

void Cover::merge() {
  std::ranges::sort(spans_);
  std::size_t size = 0;
  for (const auto& span : spans_) {
    if (size > 0 && span.first <= spans_[size - 1].second) {
      spans_[size - 1].second = std::max(spans_[size - 1].second, span.second);
    } else {
      spans_[size++] = span;
    }
  }
  spans_.resize(size);
}

void GpuTotals::on_gpu_activity(const trace::GpuActivity& activity) {
  kernels_.on_gpu_activity(activity);
  if (activity.shape->is_work()) busy_[activity.device].add(activity.begin, activity.end);
  if (activity.shape->is_call()) ++report_.calls;
  if (activity.times_agree.has_value()) ++report_.launches_checked;
  if (!activity.times_agree.value_or(true)) ++report_.launches_misplaced;
}

void GpuTotals::on_process_end() {
  for (auto& [id, cover] : busy_) {
    const auto known = std::ranges::find(process_.devices, id, &trace::GpuDevice::id);
    const Time busy = cover.covered();
    // Between windows nothing is known of it.
    for (const auto& [begin, end] : process_.pauses) cover.add_within_extent(begin, end);
    report_.devices.push_back({process_.pid, id, known != process_.devices.end() ? known->name : "",
                               busy, cover.extent() - cover.covered()});
  }
  busy_.clear();
}

GpuReport GpuTotals::report(std::size_t top) const {
  GpuReport report = report_;
  std::map<std::string, std::size_t> places;
  for (const trace::KernelRow& row : kernels_.rows()) {
    report.all_kernels += row.time;
    const auto [place, is_new] = places.try_emplace(row.shape.name, report.top_kernels.size());
    if (is_new) {
      report.top_kernels.push_back(row);
    } else {
      report.top_kernels[place->second].launches += row.launches;
      report.top_kernels[place->second].time += row.time;
    }
  }
  keep_top(report.top_kernels, top, &trace::KernelRow::time);
  return report;
}

}  // namespace optap::tools
