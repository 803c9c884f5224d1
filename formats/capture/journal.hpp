/// The journal is the file in which a collector says what it was asked, what went wrong, and how it
/// ended.
#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include "formats/capture/codec/records.hpp"
#include "formats/capture/framing.hpp"
#include "formats/capture/rank_entries.hpp"
#include "formats/wire/handshake.hpp"

namespace optap::capture {

struct RunStarted {
  std::vector<std::string> command;
  std::string host;
  std::string step_marker;  ///< It is empty for optimizer steps.
  wire::TraceConfig sources;
  ClockSample origin;
  std::chrono::nanoseconds unix_time{};  ///< It was read at `origin`.
  bool operator==(const RunStarted&) const = default;
};

/// Something kept a thread or process from being traced.
struct UntracedEntry {
  std::string text;
};

/// From here on the collector only counted ops.
struct StoringStopped {
  std::string reason;
};

struct RunEnded {
  std::uint64_t processes = 0;
  std::uint64_t unstored_ops = 0;     ///< They were evicted, or ran after storing stopped.
  std::optional<int> wait_status;     ///< This is the job's, unless the launcher was killed.
  std::chrono::nanoseconds length{};  ///< Format 2 lacks the run's length.
  bool operator==(const RunEnded&) const = default;
};

/// No process of the job can have its GPU activity traced.
struct GpuUnavailable {
  std::string reason;
  bool is_expected = false;  ///< The user asked for that, or the machine has no NVIDIA driver.
};

inline constexpr std::string_view kGpuTurnedOff = "it was turned off (--no-gpu)";

/// The collector takes requests at this socket while it runs.
struct Listening {
  std::string socket;
  bool has_windows = false;  ///< Otherwise the run holds the job from start to end.
};

/// A folder of segments has been begun.
struct WindowOpened {
  std::uint32_t number = 0;
  wire::TraceConfig sources;
  std::string step_marker;
};

/// All its segments are on disk.
struct WindowClosed {
  std::uint32_t number = 0;
};

/// Segments are evicted from here on. Each window has at most one such entry.
struct EvictionBegan {
  std::uint32_t window = 0;  ///< A run without windows has 0 too.
  std::string reason;
};

/// The collector opens windows by itself, so a healthy job has none.
struct Watched {};

/// So many steps are missing from the history, because they found no room.
struct HistoryLost {
  std::uint64_t steps = 0;
};

/// The driver has reported an XID error. Only the first of each code on each GPU gets an entry.
struct XidSeen {
  std::string uuid;
  std::uint64_t code = 0;
  std::uint64_t device = 0;  ///< This is the GPU's number in some process of the job.
  bool is_used = false;      ///< That process was known to have a context on the GPU.
  bool operator==(const XidSeen&) const = default;
};

/// So many calls of models were steps until the job made an optimizer, and have left the history.
struct CallsWithdrawn {
  std::uint64_t calls = 0;
};

/// An entry is stored under its position here: a new kind goes at the end.
using JournalEntry =
    std::variant<RunStarted, UntracedEntry, StoringStopped, RunEnded, GpuUnavailable, Listening,
                 WindowOpened, WindowClosed, CollectorPlaced, ProcessBorn, ProcessRanked, RankDied,
                 EvictionBegan, RendezvousSeen, Watched, HistoryLost, XidSeen, CallsWithdrawn>;

struct Journal {
  std::optional<RunStarted> started;
  std::vector<std::string> untraced_entries;
  std::optional<std::string> stopped;
  std::map<std::uint32_t, std::string> evictions;  ///< It gives the reason for each window.
  std::optional<RunEnded> ended;
  std::optional<GpuUnavailable> no_gpu;
  Listening listening;
  std::map<std::uint32_t, WindowOpened> windows;
  std::uint32_t last_closed_window = 0;
  std::optional<RankPlace> task;  ///< This is the collector's own rank.
  std::map<std::uint32_t, ProcessRankInfo> processes;
  bool is_watched = false;
  std::uint64_t lost_history_steps = 0;
  std::uint64_t withdrawn_calls = 0;
  std::vector<XidSeen> xids;
  std::uint64_t skipped_entries = 0;  ///< A later optap wrote these, or a part of each.

  void add(const JournalEntry& entry);

  /// Leaves in `numbers` those that say nothing of any rank: each has only inherited its rank,
  /// and has no descendant beyond `numbers`.
  void keep_only_workers(std::set<std::uint32_t>& numbers) const;
};

/// Returns the bytes to append for an entry.
std::string journal_frame(JournalEntry entry);

/// Returns the bytes of a journal without the births of `numbers`, or throws if it is damaged.
std::string journal_without(const StoredFile& file, const std::set<std::uint32_t>& numbers);

/// Adds every intact entry to `journal`, and returns a sentence about any damage.
std::optional<std::string> read_journal(const StoredFile& file, Journal& journal);

}  // namespace optap::capture
