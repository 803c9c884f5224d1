#pragma once

#include <atomic>
#include <cstdint>
#include <functional>

namespace optap::preload {

/// A thread of ours that works at a steady pace, at once when it is asked to, and once more when it
/// is told to finish. Its waits are on the monotonic clock, and it has no lock for a fork to catch.
class Flusher {
 public:
  /// `work` is told whether this is its last turn. False if no thread could be started.
  bool start(std::function<void(bool last)> work);

  /// Has a whole turn taken, and waits for it, though not for ever: the caller may hold a lock that
  /// it needs.
  void run_now();
  /// The same for the last turn.
  void finish();
  /// Has the last turn taken without waiting for it.
  void request_finish();

 private:
  std::uint32_t request_run();
  void run();

  std::function<void(bool)> work_;
  std::atomic<std::uint32_t> requested_{0};
  std::atomic<std::uint32_t> served_{0};
  std::atomic<bool> is_finishing_{false};
  /// It has ended, or has failed to answer, so nobody should wait for it again.
  std::atomic<bool> is_gone_{false};
};

}  // namespace optap::preload
