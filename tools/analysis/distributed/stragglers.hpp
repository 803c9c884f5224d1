#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tools/processor/distributed/clock_sync.hpp"
#include "tools/processor/distributed/collective_matcher.hpp"

namespace optap::tools {

/// Identifies a collective in the exports.
struct CollectiveName {
  trace::CollectiveKind kind = trace::CollectiveKind::barrier;
  std::string group;
  std::uint64_t sequence = 0;
};

struct RankWaits {
  std::uint32_t rank = 0;
  std::uint64_t collectives = 0;
  std::uint64_t last_in = 0;  ///< It was the last to begin this many of them.
  std::chrono::nanoseconds waited{};
  /// The others waited this long for it. Each collective adds the mean of their waits.
  std::chrono::nanoseconds delay{};
  std::chrono::nanoseconds longest_delay{};
  CollectiveName longest_in;
};

struct StragglerReport {
  std::uint64_t matched = 0;
  std::chrono::nanoseconds span{};  ///< It reaches over all of them, without untraced time.
  std::vector<RankWaits> ranks;     ///< Ranks without a matched collective are left out.
  std::optional<RankWaits> straggler;
  std::chrono::nanoseconds others_waited{};  ///< This is the mean without the straggler.
};

/// Adds up who waited for whom in a job's collectives, and names a rank that keeps the others
/// waiting. It takes the matches on one thread, after all ranks have been read.
class Stragglers {
 public:
  using Pauses = std::vector<std::pair<std::chrono::nanoseconds, std::chrono::nanoseconds>>;

  explicit Stragglers(const std::vector<HostClock>& clocks);

  void add(const MatchedCollective& match);
  [[nodiscard]] StragglerReport report(const Pauses& pauses) const;

 private:
  struct Rank {
    RankWaits totals;
    const HostClock* clock = nullptr;
    /// Collectives of a series overlap, and a moment's wait counts once.
    std::int64_t series = 0;
    std::chrono::nanoseconds counted_until{};
  };

  struct Arrival {
    const Participant* participant = nullptr;
    Rank* rank = nullptr;
    std::chrono::nanoseconds caused{};
  };

  std::map<std::uint32_t, Rank> ranks_;
  std::vector<Arrival> arrivals_;
  std::uint64_t matched_ = 0;
  std::chrono::nanoseconds first_ = std::chrono::nanoseconds::max();
  std::chrono::nanoseconds last_ = std::chrono::nanoseconds::min();
};

}  // namespace optap::tools
