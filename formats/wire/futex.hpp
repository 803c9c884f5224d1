/// Sleeping on a word, which may be shared with another process. There is no lock for a fork or a
/// kill to catch.
#pragma once

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <climits>

#include "formats/wire/clock.hpp"

namespace optap::wire {

inline void wake_all(const std::atomic<std::uint32_t>& word) {
  syscall(SYS_futex, &word, FUTEX_WAKE, INT_MAX);
}

/// False if `word` is still `value` at `end`, on the monotonic clock.
inline bool wait_while(const std::atomic<std::uint32_t>& word, std::uint32_t value,
                       std::chrono::nanoseconds end) {
  constexpr std::chrono::seconds kSecond{1};
  const timespec deadline{.tv_sec = end / kSecond, .tv_nsec = (end % kSecond).count()};
  while (word == value && monotonic_now() < end) {
    syscall(SYS_futex, &word, FUTEX_WAIT_BITSET, value, &deadline, nullptr, FUTEX_BITSET_MATCH_ANY);
  }
  return word != value;
}

}  // namespace optap::wire
