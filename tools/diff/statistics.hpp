/// Tells a change in the times of steps from noise.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace optap::tools {

/// Noise alone makes a step, or any row of a table, stand out with this probability.
inline constexpr double kFalseAlarms = 0.01;

/// Times are nanoseconds in a step.
struct TimeChange {
  double before = 0;
  double after = 0;
  /// A difference up to this may be chance. It is unknown if an input has just one step.
  std::optional<double> noise;

  [[nodiscard]] double difference() const { return after - before; }
  /// Returns nothing if there was no time before.
  [[nodiscard]] std::optional<double> percent() const;
  /// Returns whether it exceeds both the noise and 1% of the earlier time.
  [[nodiscard]] bool stands_out() const;
  /// Returns whether it is slower by more than the noise, and by more than `limit` percent.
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

/// Returns the least of `times` that is no less than `percent` of them.
double percentile(std::vector<double> times, std::uint32_t percent);

}  // namespace optap::tools
