/// Tells from a seccomp filter's own program what it would do to optap's system calls.
#pragma once

#include <linux/filter.h>

#include <cstdint>
#include <span>

namespace optap::wire {

/// Says what optap may still do in a process under a filter.
enum class FilterLeaves : std::uint8_t {
  nothing,
  recording,   ///< A thread can write to a ring that it has. Any other call might be fatal.
  everything,  ///< A call may fail, but none kills or raises a signal.
};

/// An instruction that libseccomp would not write counts as fatal.
FilterLeaves judge_filter(std::span<const sock_filter> filter);

/// A filter outlives `exec`, so a process under one that does not leave everything changes the
/// first letter of its session's variable to this, in place.
inline constexpr char kSandboxedSession = '!';
/// A process that finds that letter and then loads torch changes it to this. The collector, which
/// it cannot reach, looks for it.
inline constexpr char kUntracedSession = '?';

}  // namespace optap::wire
