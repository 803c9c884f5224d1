/// These sleep on a word, which may be shared with another process. There is no lock for a fork or
/// a kill to catch.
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

/// Unless `word` has left `value`, sleeps until a wake-up, a signal or `end` on the monotonic
/// clock.
inline void wait_once(const std::atomic<std::uint32_t>& word, std::uint32_t value,
                      std::chrono::nanoseconds end) {
  constexpr std::chrono::seconds kSecond{1};
  const timespec deadline{.tv_sec = end / kSecond, .tv_nsec = (end % kSecond).count()};
  syscall(SYS_futex, &word, FUTEX_WAIT_BITSET, value, &deadline, nullptr, FUTEX_BITSET_MATCH_ANY);
}

/// Returns false if `word` is still `value` at `end`, on the monotonic clock.
inline bool wait_while(const std::atomic<std::uint32_t>& word, std::uint32_t value,
                       std::chrono::nanoseconds end) {
  while (word == value && monotonic_now() < end) wait_once(word, value, end);
  return word != value;
}

/// Sleeps by the one call for that which even a tight seccomp filter allows.
inline void sleep_for(std::chrono::nanoseconds time) {
  const std::atomic<std::uint32_t> unchanging{0};
  wait_while(unchanging, 0, monotonic_now() + time);
}

}  // namespace optap::wire
