/// What the collector asks of the machine it runs on.
#pragma once

#include <sys/socket.h>
#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/capture/codec/records.hpp"
#include "formats/wire/clock.hpp"

namespace optap::collector {

std::string host_name();

capture::ClockSample sample_clock(wire::TickSource source);

/// Time since 1970, less the monotonic clock.
std::chrono::nanoseconds unix_offset();

/// Absent if the driver's library loads. It does not start the driver.
std::optional<std::string> why_no_nvidia_driver();

/// A file of /proc/PID. Empty if it cannot be read. A thread's id serves too.
std::string proc_file(pid_t pid, std::string_view name);

/// Its words, or none if they cannot be read.
std::vector<std::string> command_of(pid_t pid);

/// 0 if it has none, or has gone.
pid_t parent_of(pid_t pid);

/// Who is at the other end of a socket, or had it listen. Zeros if it is no socket.
ucred peer_of(int socket);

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
