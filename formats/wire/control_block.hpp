/// A collector opens and closes windows in one process through this shared page.
///
///   the collector writes      command: record N .............. command: pause ................
///   the process writes                 opened = N (at its step)   closed = N   settled = N
///
/// A process also closes by itself at the command's last step or time. Each side writes only its
/// own half, and neither takes a lock.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <optional>

#include "formats/wire/futex.hpp"
#include "formats/wire/records.hpp"
#include "formats/wire/trace_config.hpp"

namespace optap::wire {

enum class CommandKind : std::uint32_t {
  pause,       ///< The process only counts steps.
  record,      ///< It opens `ControlCommand::window`, unless it has had that open already.
  record_all,  ///< It records to its end, and no other command follows.
  leave,       ///< The collector is going.
};

inline constexpr std::uint64_t kNoStep = UINT64_MAX;
inline constexpr std::size_t kMaxMarkerBytes = 512;

struct ControlCommand {
  CommandKind kind = CommandKind::pause;
  std::uint32_t window = 0;
  /// These two are numbers of ended steps. With `start_step` 0 the window opens at once.
  std::uint64_t start_step = 0;
  std::uint64_t stop_step = kNoStep;
  /// The process keeps the time itself, since a collector that has fallen behind would be late.
  std::chrono::nanoseconds longest = std::chrono::nanoseconds::max();
  FixedText<kMaxIndexOpsBytes + 32> sources;
  /// If this is not empty, the process reports its steps outside windows too, and is sampled there
  /// as these sources say.
  FixedText<32> paused_sources;
  /// If this is not 0, it reports calls of models there too, which takes a look at every op.
  std::uint32_t reports_calls = 0;
  FixedText<kMaxMarkerBytes> job_marker;  ///< It never changes, and is empty for optimizers.
  /// If this is not empty, the window's steps end with it instead, and count from this command.
  FixedText<kMaxMarkerBytes> window_marker;
};

struct ControlBlock {
  /// Marks the start or the end of a window. `ticks` is written first.
  struct Transition {
    std::atomic<std::uint64_t> ticks;
    std::atomic<std::uint32_t> window;
  };

  // Only the collector changes these.
  std::atomic<std::uint32_t> revision;  ///< It is 0 at first, and odd during a write.
  std::atomic<std::uint32_t> heartbeat;
  ControlCommand command;

  // Only the process changes these.
  Transition opened;                     ///< It precedes every record of that window.
  std::atomic<std::uint32_t> turned_on;  ///< Every source is on for this window.
  Transition closed;                     ///< It follows the begin of the window's last op.
  std::atomic<std::uint32_t> settled;    ///< All records of this window are in the rings.
  std::atomic<std::uint32_t> exiting;    ///< If not 0, it waits at its exit for `leave`.
  /// It is not 0 while the process has no control thread. The process then reads its commands
  /// before each op, so the collector may open or close a window for it once it has sent the
  /// command.
  std::atomic<std::uint32_t> dormant;
  std::atomic<std::uint64_t> steps;  ///< The job's marker counts them.

  void send(const ControlCommand& next) {
    const std::uint32_t writing = revision | 1;
    revision = writing;
    std::atomic_thread_fence(std::memory_order_release);
    command = next;
    revision = writing + 1;
    wake_all(revision);
  }

  /// Returns the next command and puts its revision in `seen`, or returns nothing at the deadline.
  std::optional<ControlCommand> await(std::uint32_t& seen,
                                      std::chrono::nanoseconds patience) const {
    const std::chrono::nanoseconds end = monotonic_now() + patience;
    for (std::uint32_t now = seen; wait_while(revision, now, end);) {
      now = revision;
      const ControlCommand copy = command;
      std::atomic_thread_fence(std::memory_order_acquire);
      if (now % 2 != 0 || now != revision) continue;
      seen = now;
      return copy;
    }
    return std::nullopt;
  }
};

inline constexpr std::size_t kControlBytes = 4096;
static_assert(sizeof(ControlBlock) <= kControlBytes);

}  // namespace optap::wire
