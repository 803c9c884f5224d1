#include "collector/scan/step_inference.hpp"

#include <algorithm>
#include <map>

namespace optap::collector {
namespace {

using Iteration = StepEvidence::Iteration;
using Range = StepEvidence::Range;
using SurfaceOp = StepEvidence::SurfaceOp;

class Planner {
 public:
  explicit Planner(const StepEvidence& evidence)
      : evidence_(evidence), ranges_(evidence.ranges), iterations_(evidence.iterations) {}

  [[nodiscard]] std::vector<Step> plan() const {
    std::vector<Step> steps;
    steps.reserve(iterations_.size());
    Ticks last_end;
    for (std::size_t index = 0; index < iterations_.size(); ++index) {
      const std::uint32_t container = container_of(index);
      Step step{.number = iterations_[index].number,
                .begin = {ranges_[container].begin.count + 1},
                .end = end_within(container, iterations_[index].last)};
      if (index == 0 && evidence_.start) {
        step.begin = std::max(step.begin, first_begin_within(container));
      } else if (index == 0) {
        step.begin = outermost_begin(end_of_set_up(), container);
      } else {
        const std::uint32_t before = iterations_[index - 1].last;
        const Ticks cleared =
            common_range(before, container) == container ? end_within(container, before) : Ticks{};
        step.begin = std::max(step.begin, Ticks{std::max(cleared, last_end).count + 1});
      }
      if (steps.emplace_back(step).begin < step.end) last_end = step.end;
    }
    return steps;
  }

 private:
  [[nodiscard]] std::uint32_t common_range(std::uint32_t one, std::uint32_t other) const {
    while (one != other) {
      std::uint32_t& deeper = ranges_[one].depth > ranges_[other].depth ? one : other;
      deeper = ranges_[deeper].parent;
    }
    return one;
  }

  /// The range that the loop runs in: the innermost around this iteration and a neighbour.
  [[nodiscard]] std::uint32_t container_of(std::size_t index) const {
    const Iteration& iteration = iterations_[index];
    std::uint32_t around =
        common_range(ranges_[iteration.first].parent, ranges_[iteration.last].parent);
    if (iterations_.size() == 1) {
      const Ticks start = end_of_set_up();
      while (around != 0 && ranges_[around].begin >= start) around = ranges_[around].parent;
      return around;
    }
    const std::uint32_t before = index > 0 ? common_range(around, iterations_[index - 1].last) : 0;
    const std::uint32_t after =
        index + 1 < iterations_.size() ? common_range(around, iterations_[index + 1].first) : 0;
    return ranges_[before].depth > ranges_[after].depth ? before : after;
  }

  /// The end of the child of `container` that holds `range`, or 0 if that never ended.
  [[nodiscard]] Ticks end_within(std::uint32_t container, std::uint32_t range) const {
    while (range != 0 && ranges_[range].parent != container) range = ranges_[range].parent;
    return ranges_[range].end.value_or(Ticks{});
  }

  /// The begin of the child of `container` that holds the surface op begun at `ticks`.
  [[nodiscard]] Ticks outermost_begin(Ticks ticks, std::uint32_t container) const {
    const Ticks floor = ranges_[container].begin;
    for (auto op = surface_after(ticks);
         op != evidence_.surface.begin() && (--op)->begin > floor;) {
      if (op->parent_begin == floor) return op->begin;
    }
    return container != 0 ? Ticks{floor.count + 1} : ticks;
  }

  /// Right after `start`, unless a range of the step before was still open then.
  [[nodiscard]] Ticks first_begin_within(std::uint32_t container) const {
    const auto& surface = evidence_.surface;
    const auto first =
        std::ranges::find(surface, ranges_[container].begin, &SurfaceOp::parent_begin);
    const bool is_clear = first == surface.begin() || first == surface.end();
    return is_clear ? Ticks{evidence_.start->count + 1} : first->begin;
  }

  [[nodiscard]] std::deque<SurfaceOp>::const_iterator surface_after(Ticks ticks) const {
    return std::ranges::upper_bound(evidence_.surface, ticks, {}, &SurfaceOp::begin);
  }

  /// The begin of the first op of the first iteration.
  [[nodiscard]] Ticks end_of_set_up() const {
    if (evidence_.start) return *evidence_.start;
    const Ticks marker = ranges_[iterations_[0].first].begin;
    if (const std::optional<Ticks> start = start_like_second_iteration())
      return std::min(*start, marker);
    // With nothing to compare, take the first op that the backward pass led back to.
    for (auto op = surface_after(marker); op != evidence_.surface.begin();) {
      --op;
      if (op->sequence >= 0 && op->sequence <= evidence_.first_sequence) return op->begin;
    }
    return marker;
  }

  /// Goes back from the first iteration's end for as long as that makes it more like the second.
  [[nodiscard]] std::optional<Ticks> start_like_second_iteration() const {
    if (iterations_.size() < 2) return std::nullopt;
    const auto first_end = surface_after(ranges_[iterations_[0].last].begin);
    const auto second_end = surface_after(ranges_[iterations_[1].last].begin);
    std::map<std::uint64_t, int> wanted;
    // Only what the loop runs directly counts: a range such as a loader's holds varying work.
    const Ticks first_loop = ranges_[container_of(0)].begin;
    const Ticks second_loop = ranges_[container_of(1)].begin;
    for (auto op = first_end; op < second_end; ++op) {
      if (op->parent_begin == second_loop) ++wanted[op->name_hash];
    }

    std::optional<Ticks> start;
    int score = 0;
    int best = 0;
    for (auto op = first_end; op != evidence_.surface.begin();) {
      --op;
      if (op->parent_begin != first_loop) continue;
      score += wanted[op->name_hash]-- > 0 ? 1 : -1;
      if (score > best) start = op->begin;
      best = std::max(best, score);
    }
    return start;
  }

  const StepEvidence& evidence_;
  const std::vector<Range>& ranges_;
  const std::vector<Iteration>& iterations_;
};

}  // namespace

std::vector<Step> plan_steps(const StepEvidence& evidence) {
  return Planner(evidence).plan();
}

}  // namespace optap::collector
