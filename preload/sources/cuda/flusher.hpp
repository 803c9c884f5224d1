#pragma once

#include <atomic>
#include <cstdint>
#include <functional>

namespace optap::preload {

/// Runs a function on optap's GPU thread: every 100 ms, at once on request, and a last time at the
/// end. The tracer owns it, and any thread may make a request. Its waits are on the monotonic
/// clock, and it has no lock for a fork to catch.
class Flusher {
 public:
  /// `work` is told whether this is its last run. Returns false if no thread could be started.
  bool start(std::function<void(bool last)> work);

  /// Waits for one whole run, but not for ever: the caller may hold a lock that the run needs.
  void run_now();
  /// Does the same for the last run.
  void finish();
  /// Asks for the last run and does not wait for it.
  void request_finish();

 private:
  std::uint32_t request_run();
  void run();

  std::function<void(bool)> work_;
  std::atomic<std::uint32_t> requested_{0};
  std::atomic<std::uint32_t> served_{0};
  std::atomic<bool> is_finishing_{false};
  /// The thread has ended or has failed to answer, so nobody should wait for it again.
  std::atomic<bool> is_gone_{false};
};

}  // namespace optap::preload
