/// Who waited for whom in a job's collectives.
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

/// Enough to find a collective in the exports.
struct CollectiveName {
  trace::CollectiveKind kind = trace::CollectiveKind::barrier;
  std::string group;
  std::uint64_t sequence = 0;
};

struct RankWaits {
  std::uint32_t rank = 0;
  std::uint64_t collectives = 0;
  std::uint64_t last_in = 0;  ///< How many of them it was the last to begin.
  std::chrono::nanoseconds waited{};
  /// How long the others waited for it: in each collective, their mean.
  std::chrono::nanoseconds delay{};
  std::chrono::nanoseconds longest_delay{};
  CollectiveName longest_in;
};

struct StragglerReport {
  std::uint64_t matched = 0;
  std::chrono::nanoseconds span{};  ///< From the first of them to the last, while they were traced.
  std::vector<RankWaits> ranks;     ///< In order, and only those with a matched collective.
  std::optional<RankWaits> straggler;
  std::chrono::nanoseconds others_waited{};  ///< The mean of all ranks but the straggler.
};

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
