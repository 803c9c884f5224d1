/// Compares two runs whose steps differ in kind and size, like with like.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "formats/trace/step_form.hpp"
#include "tools/diff/statistics.hpp"

namespace optap::tools {

/// Holds the nanoseconds of a run's steps by their class.
using LengthsByClass = std::map<trace::StepClass, std::vector<double>>;

/// Is of the steps of one kind whose sizes both runs have. Each counts as the mean such step of the
/// earlier run, times the factor by which it differs from that run's steps of its own size.
struct KindChange {
  trace::StepKind kind{};
  std::uint64_t steps_before = 0;
  std::uint64_t steps_after = 0;
  TimeChange typical;
  TimeChange mean;
};

std::vector<KindChange> compare_kinds(const LengthsByClass& before, const LengthsByClass& after,
                                      double false_alarms);

/// Returns the class that both have and that took the earlier run the most time, if there is one.
std::optional<trace::StepClass> main_common_class(const LengthsByClass& before,
                                                  const LengthsByClass& after);

}  // namespace optap::tools
