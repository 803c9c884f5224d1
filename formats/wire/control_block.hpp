/// The page through which a collector opens and closes windows in one process.
///
///   the collector writes      order: record N ................ order: pause ..................
///   the process writes                 opened = N (at its step)   closed = N   settled = N
///
/// A process also closes by itself at the order's last step or time. Each side writes only its own
/// half, and neither takes a lock.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <optional>

#include "formats/wire/records.hpp"
#include "formats/wire/trace_config.hpp"

namespace optap::wire {

enum class CommandKind : std::uint32_t {
  pause,       ///< Only count steps.
  record,      ///< Open `ControlCommand::window`, unless it has been open here already.
  record_all,  ///< To the end of the process. No other order follows.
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
  FixedText<kMaxMarkerBytes> job_marker;  ///< Empty for optimizer steps. It never changes.
  /// If not empty, the window's steps end with this instead, and are counted from this order.
  FixedText<kMaxMarkerBytes> window_marker;
};

struct ControlBlock {
  /// An edge of a window. `ticks` is written first.
  struct Edge {
    std::atomic<std::uint64_t> ticks;
    std::atomic<std::uint32_t> window;
  };

  // Changed by the collector only.
  std::atomic<std::uint32_t> revision;  ///< 0 before the first order, and odd while one is written.
  std::atomic<std::uint32_t> heartbeat;
  ControlCommand order;

  // Changed by the process only.
  Edge opened;                           ///< Before any record of that window.
  std::atomic<std::uint32_t> turned_on;  ///< The last window for which every source is on.
  Edge closed;                           ///< After its last op began.
  std::atomic<std::uint32_t> settled;    ///< The last window whose records are all in the rings.
  std::atomic<std::uint32_t>
      exiting;  ///< Not 0 while it waits at its exit for `CommandKind::leave`.
  /// Not 0 while it has no thread for orders. It then reads them before each op, so the collector
  /// may set an edge for it once it has given the order.
  std::atomic<std::uint32_t> dormant;
  std::atomic<std::uint64_t> steps;  ///< By the job's marker.

  void give(const ControlCommand& next);

  /// The order, and its revision in `seen`. Absent if it is still that of `seen` at the deadline.
  std::optional<ControlCommand> await(std::uint32_t& seen, std::chrono::nanoseconds patience) const;
};

inline constexpr std::size_t kControlBytes = 4096;
static_assert(sizeof(ControlBlock) <= kControlBytes);

}  // namespace optap::wire
