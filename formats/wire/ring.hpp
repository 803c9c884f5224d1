/// One thread of a job shares this memory with the collector.
///
///   0            kRingHeaderBytes                                          end of file
///   | RingHeader | capacity words, a power of two                                    |
///                |  free  | record | record | record |             free              |
///                         ^ consumed % capacity      ^ written % capacity
///
/// Positions count 8-byte words and only grow. A record never wraps: a padding record fills
/// the end of a lap. The writer fills a record, then releases `written`; the reader copies
/// records out, then releases `consumed`. Neither takes a lock, so either may die at any point.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>

namespace optap::wire {

using Word = std::uint64_t;

inline constexpr std::size_t kRingHeaderBytes = 4096;
inline constexpr std::size_t kMinRingWords = std::size_t{1} << 13;
inline constexpr std::size_t kMaxRingWords = std::size_t{1} << 19;

/// Each of these is counted when a ring has no room for it.
enum class Dropped : std::uint8_t { op, end, gpu_record, allocation, python_call, track_event };

struct Drops {
  std::array<std::uint64_t, 6> counts{};

  std::uint64_t& operator[](Dropped what) { return counts[static_cast<std::size_t>(what)]; }
  std::uint64_t operator[](Dropped what) const { return counts[static_cast<std::size_t>(what)]; }
  bool operator==(const Drops&) const = default;
};

struct RingHeader {
  // Only the writer changes these.
  alignas(128) std::atomic<std::uint64_t> written;
  /// These running totals are here, not only in gap records, to outlive a kill during a gap.
  std::array<std::atomic<std::uint64_t>, Drops{}.counts.size()> dropped;
  /// It is not zero once the thread has written its last record.
  std::atomic<std::uint64_t> closed;

  /// Each thread that cannot reach the collector raises this in its process's first ring.
  std::atomic<std::uint64_t> unreached_threads;

  // Only the reader changes this.
  alignas(128) std::atomic<std::uint64_t> consumed;

  [[nodiscard]] Drops drops() const {
    Drops totals;
    std::ranges::copy(dropped, totals.counts.begin());
    return totals;
  }
};
static_assert(sizeof(RingHeader) == 256);
static_assert(std::atomic<std::uint64_t>::is_always_lock_free);

/// This is a ring as one side has it mapped.
struct RingView {
  RingHeader* header = nullptr;
  std::span<Word> words;
};

}  // namespace optap::wire
