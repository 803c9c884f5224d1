/// Tells a change in the times of steps from noise. docs/diff.md states the rules.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace optap::tools {

/// The chance that noise alone makes a step, or any row of a table, stand out.
inline constexpr double kFalseAlarms = 0.01;

/// Times are nanoseconds in a step.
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
  /// Slower by more than the noise, if that is known, and by more than `limit` percent.
  [[nodiscard]] bool exceeds(double limit) const;
};

/// Compares the means without the fastest and the slowest fifth. Neither input may be empty, here
/// or below.
TimeChange compare_typical(std::span<const double> before, std::span<const double> after,
                           double false_alarms = kFalseAlarms);

/// Compares the means of all steps, which a stall in any one of them moves. With `same_steps`, the
/// two hold the same steps of the job, so whatever it does now and then is in both equally often.
TimeChange compare_means(std::span<const double> before, std::span<const double> after,
                         bool same_steps, double false_alarms = kFalseAlarms);

/// The least of `times` that is no less than `percent` of them.
double percentile(std::vector<double> times, std::uint32_t percent);

}  // namespace optap::tools
