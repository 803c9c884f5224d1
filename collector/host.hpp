/// What the collector asks of the machine it runs on.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>

#include "formats/capture/records.hpp"
#include "formats/wire/clock.hpp"

namespace optap::collector {

std::string host_name();

capture::ClockSample sample_clock(wire::TickSource source);

/// Time since 1970, less the monotonic clock.
std::chrono::nanoseconds unix_offset();

/// Absent if the driver's library loads. It does not start the driver.
std::optional<std::string> why_no_nvidia_driver();

/// Tells whether a process is still there, and not a later one with its pid.
class ProcessWatch {
 public:
  explicit ProcessWatch(pid_t pid);

  [[nodiscard]] pid_t pid() const { return pid_; }
  [[nodiscard]] bool is_alive() const;

 private:
  pid_t pid_;
  std::optional<std::uint64_t> started_;
};

}  // namespace optap::collector
