#include "preload/torch/steps.hpp"

#include "preload/core/edges.hpp"
#include "preload/python/frames.hpp"

namespace optap::preload {
namespace {

constexpr std::array kTallies{&job_steps, &window_steps};
constexpr std::string_view kOptimizerStep = "Optimizer.step#";

/// As "aten::mm" does, or a node of autograd's such as "SumBackward1".
bool names_op(std::string_view marker) {
  const std::size_t digits = marker.size() - (marker.find_last_not_of("0123456789") + 1);
  marker.remove_suffix(digits);
  return marker.find("::") != std::string_view::npos ||
         (digits > 0 && marker.ends_with("Backward"));
}

/// For "Optimizer.step#CLASS.step".
std::uint64_t optimizer_of(std::string_view name) {
  std::string_view its_class = name;
  its_class.remove_prefix(kOptimizerStep.size());
  its_class.remove_suffix(its_class.size() - std::min(its_class.size(), its_class.find('.')));
  return fold_text(reinterpret_cast<std::uintptr_t>(python::nearest_instance(its_class)), name);
}

}  // namespace

Counting counting_needed() {
  Counting needed = Counting::off;
  for (const StepTally* const tally : kTallies) {
    const std::string* const marker = tally->marker;
    if (marker == nullptr) continue;
    needed = std::max(needed, names_op(*marker) ? Counting::ops : Counting::ranges);
  }
  return needed;
}

StepRole ThreadSteps::enter(std::string_view name, bool is_range) {
  StepRole role{.is_range = is_range};
  for (std::size_t index = 0; index < counts_.size(); ++index) {
    StepTally& tally = *kTallies[index];
    const std::string* const marker = tally.marker;
    if (marker == nullptr) continue;
    Count& count = counts_[index];
    if (count.round != tally.round) count = {.round = tally.round};
    if (marker->empty() ? !name.starts_with(kOptimizerStep) : name != *marker) {
      if (is_range) count.counter.enter_range();
      continue;
    }
    role.marks |= 1U << index;
    // A thread that takes the loop over counts on from where the last one stopped.
    if (!std::exchange(count.has_marker, true)) count.ended = tally.ended;
    if (count.counter.enter_marker(marker->empty() ? optimizer_of(name) : 0))
      end_step(tally, ++count.ended);
  }
  return role;
}

void ThreadSteps::leave(StepRole role) {
  for (std::size_t index = 0; index < counts_.size(); ++index) {
    StepTally& tally = *kTallies[index];
    Count& count = counts_[index];
    if (tally.marker == nullptr || count.round != tally.round) continue;
    const bool is_marker = (role.marks >> index & 1U) != 0;
    if (is_marker ? count.counter.leave_marker() : role.is_range && count.counter.leave_range())
      end_step(tally, ++count.ended);
  }
}

}  // namespace optap::preload
