#include "tools/diff/lost_steps.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <vector>

namespace optap::tools {
namespace {

/// A range without an end reaches to the last step that is held.
std::optional<std::uint64_t> first_absent(std::span<const std::uint64_t> held, StepRange range) {
  std::vector<std::uint64_t> sorted(held.begin(), held.end());
  std::ranges::sort(sorted);
  std::uint64_t next = range.first;
  for (const std::uint64_t number : sorted) {
    if (number > next) return next;
    next = number + 1;
  }
  return next < range.end && !range.is_open_ended() ? std::optional(next) : std::nullopt;
}

}  // namespace

std::optional<std::string> why_steps_are_lost(const StepLosses& losses,
                                              std::span<const std::uint64_t> held,
                                              std::size_t others,
                                              const std::optional<StepRange>& range) {
  if (losses.within) return losses.within;
  if (range) {
    if (const std::optional<std::uint64_t> absent = first_absent(held, *range))
      return fmt::format("it lacks step {}, which --steps names", *absent);
    if (!range->is_open_ended()) return std::nullopt;
  }
  if (losses.evicted && (!range || held.empty())) return losses.evicted;
  if (losses.end) return losses.end;
  if (!losses.failure || (!held.empty() && held.size() >= others)) return std::nullopt;
  if (held.empty()) return losses.failure;
  return fmt::format("{}, and it has {} of the other input's {} steps", *losses.failure,
                     held.size(), others);
}

}  // namespace optap::tools
