#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "tools/diff/profile.hpp"
#include "tools/diff/statistics.hpp"

namespace optap::tools {

struct RowChange {
  std::string name;
  TimeChange time;
  double calls_before = 0;  ///< This and the next are means over the steps.
  double calls_after = 0;
};

/// All but `typical` count the time between a step and the one before it too.
struct StepChanges {
  TimeChange typical;
  TimeChange mean;
  TimeChange tail;  ///< This is the 95th percentile. It has no noise, nor has the next.
  TimeChange slowest;
  std::uint64_t slowest_before = 0;  ///< This and the next are step numbers.
  std::uint64_t slowest_after = 0;
  bool is_thinned = false;  ///< An input has means of steps, so `typical` and `tail` are blurred.

  [[nodiscard]] bool exceed(double limit) const {
    return (typical.exceeds(limit) && !is_thinned) || mean.exceeds(limit);
  }
};

struct Changes {
  StepChanges step;
  std::vector<KindChange> kinds;  ///< It is empty if all steps are of one class.
  bool has_like_steps = true;     ///< Some step of each input is of a class that the other has.
  /// The parts of each side add up to its mean step.
  std::vector<RowChange> host_parts;
  std::vector<RowChange> gpu_parts;
  /// They lie in any of those parts. It is empty unless both inputs were sampled.
  std::vector<RowChange> causes;
  bool has_ops = true;  ///< It is false if an input has only a history of the compared steps.
  /// It is false if only one input has modules, or if they name them differently.
  bool compares_modules = true;
  /// They hold only the rows that stand out in a typical step, the largest difference first.
  std::array<std::vector<RowChange>, kDiffTables> tables;
  /// These ops, kernels and functions move the mean step by far more than they do a typical one.
  std::vector<RowChange> rare;

  /// Returns whether the steps, or those of any kind, are slower by more than `limit` percent.
  [[nodiscard]] bool exceed(double limit) const;
  [[nodiscard]] bool compares(std::size_t table) const;
};

/// Tells what differs between two profiles from what only varies from step to step. `ranks` is how
/// many pairs are compared, since each may raise a false alarm.
Changes find_changes(const StepProfile& before, const StepProfile& after, std::size_t ranks);

}  // namespace optap::tools
