/// Tells what differs between two profiles from what only varies from step to step.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tools/diff/profile.hpp"

namespace optap::tools {

/// Times are nanoseconds in a typical step.
struct TimeChange {
  double before = 0;
  double after = 0;
  /// A difference up to this may be chance. Absent if an input has just one step.
  std::optional<double> noise;

  [[nodiscard]] double difference() const { return after - before; }
  /// Absent for what is new.
  [[nodiscard]] std::optional<double> percent() const;
  /// More than the noise, if that is known, and more than a trifle.
  [[nodiscard]] bool stands_out() const;
};

struct RowChange {
  std::string name;
  TimeChange time;
  double calls_before = 0;  ///< This and the next are means.
  double calls_after = 0;
};

struct Changes {
  TimeChange step;
  /// False if only one input has modules, or if they name them differently.
  bool compares_modules = true;
  /// Only the rows that stand out, the largest difference first.
  std::array<std::vector<RowChange>, kDiffTables> tables;

  [[nodiscard]] bool compares(std::size_t table) const;
};

Changes find_changes(const StepProfile& before, const StepProfile& after);

}  // namespace optap::tools
