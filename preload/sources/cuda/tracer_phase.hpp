#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <utility>

#include "preload/base/wait_until.hpp"

namespace optap::preload {

enum class Phase : std::uint8_t {
  idle,
  claimed,   ///< The job called CUPTI before optap could start.
  starting,  ///< optap is starting, or is taking CUPTI back.
  tracing,
  yielding,  ///< The flusher has been asked to hand CUPTI over.
  lent,      ///< The job's own profiler has CUPTI.
  stuck,     ///< CUPTI failed to stop, so neither optap nor that profiler can use it.
  broken,    ///< CUPTI has shut itself down.
  exited,    ///< optap has finished, but the job's own profiler may still be at work.
  over,      ///< optap makes no more calls to CUPTI.
};

/// Says who has CUPTI, optap or the job's own profiler, and passes it between them without a lock.
/// A process has one. The job's threads call `lend`, and only the flusher calls `take_back`.
class TracerPhase : public std::atomic<Phase> {
 public:
  using atomic::atomic;
  using atomic::operator=;

  bool advance(Phase from, Phase to) { return compare_exchange_strong(from, to); }

  /// Returns whether optap may call CUPTI.
  [[nodiscard]] bool is_live() const {
    const Phase now = load(std::memory_order_acquire);
    return now >= Phase::starting && now <= Phase::lent;
  }

  /// Returns whether the profiler may go on to call CUPTI. The caller has counted its call already,
  /// so a take-back that is under way will be abandoned, and is waited out.
  bool lend(bool needs_another_handover, const auto& wait_for_flusher) {
    using namespace std::chrono_literals;
    Phase seen{};
    const auto is_decided = [&] {
      seen = load();
      if (seen == Phase::tracing || (seen == Phase::lent && needs_another_handover))
        return advance(std::exchange(seen, Phase::yielding), Phase::yielding);
      return seen != Phase::starting;
    };
    if (!wait_until(is_decided, 5s, 100us)) return false;
    if (seen == Phase::yielding) {
      wait_for_flusher();
      seen = load();
    }
    return seen == Phase::lent || seen >= Phase::broken;
  }

  /// A call of the profiler counts itself and then reads the phase. This does the reverse, so one
  /// of the two sees the other.
  void take_back(const auto& profiler_has_finished, const auto& resume) {
    if (!profiler_has_finished() || !advance(Phase::lent, Phase::starting)) return;
    const bool has_finished = profiler_has_finished();
    if (has_finished) resume();
    advance(Phase::starting, has_finished ? Phase::tracing : Phase::lent);
  }
};

}  // namespace optap::preload
