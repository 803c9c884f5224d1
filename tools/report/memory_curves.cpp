#include "tools/report/memory_curves.hpp"

#include <array>
#include <optional>
#include <span>

#include "tools/analysis/base/top_k.hpp"
#include "tools/report/json_budget.hpp"

namespace optap::report {
namespace {

constexpr std::size_t kMostCurves = 8;

}  // namespace

void MemoryCurves::on_allocation(const trace::Allocation& allocation) {
  const wire::MemoryChange& change = allocation.change;
  devices_[{change.device_type, change.device_index}].add(
      allocation.time, allocation.time,
      {change.allocated, allocation.highest_total(), change.reserved, change.allocated,
       change.reserved});
}

MemoryCurves::Curve MemoryCurves::curve_of(const std::string& device, const Levels& levels) const {
  Curve curve;
  std::vector<std::optional<std::array<std::uint64_t, 3>>> bins;
  Level before;
  levels.for_each([&](trace::Time begin, const Level* level) {
    const auto holds_it = [&](const auto& pause) {
      return pause.first <= begin && begin + levels.width() <= pause.second;
    };
    if (level == nullptr && std::ranges::any_of(process_.pauses, holds_it)) {
      bins.emplace_back();
      return;
    }
    // A bin starts at the level at which the one before it ended.
    Level now{before.last, before.last, before.last_reserved, before.last, before.last_reserved};
    if (level != nullptr && (bins.empty() || !bins.back())) now = *level;
    if (level != nullptr) now.merge(*level);
    bins.emplace_back(std::array{now.least, now.most, now.most_reserved});
    curve.peak = std::max(curve.peak, now.most);
    before = now;
  });
  curve.json.add("pid", process_.pid)
      .add("device", device)
      .add("each_ns", levels.width().count())
      .add("bins", bins);
  return curve;
}

void MemoryCurves::on_process_end() {
  for (const auto& [which, levels] : devices_)
    curves_.push_back(curve_of(trace::device_name(which.first, which.second), levels));
  devices_.clear();
  tools::keep_top(curves_, kMostCurves, &Curve::peak);
}

text::Json MemoryCurves::json(std::size_t bytes) const {
  return fitted(bytes, curves_.size(), [this](std::size_t count) {
    return text::json_rows(std::span(curves_).first(count),
                           [](const Curve& curve) { return curve.json; });
  });
}

}  // namespace optap::report
