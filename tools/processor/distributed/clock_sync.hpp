/// Puts the hosts of a job on one timeline, by its collectives.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tools/processor/distributed/collective_matcher.hpp"
#include "tools/processor/job/job_loader.hpp"

namespace optap::tools {

/// Bounds the ranks' clocks, since no rank ends a collective before those that it waits for begin.
class ClockBounds {
 public:
  void add(const MatchedCollective& match);

  /// Returns one for `reference`, and for each rank that a chain of collectives ties to it.
  [[nodiscard]] std::map<std::uint32_t, trace::ClockCorrection> corrections(
      std::uint32_t reference) const;

 private:
  /// Bounds what must be added to the higher rank's clock to get the lower's.
  struct Range {
    std::chrono::nanoseconds least = std::chrono::nanoseconds::min();
    std::chrono::nanoseconds most = std::chrono::nanoseconds::max();
  };

  struct Pair {
    Range all;
    std::optional<std::chrono::nanoseconds> narrowest;  ///< No one collective had a narrower range.
    /// Holds, for evenly spread collectives, the range if neither rank ended later than the other
    /// by more than the shorter of the two took.
    std::vector<Range> by_ends;
    std::uint64_t mutual = 0;  ///< In so many collectives each waited for the other.
    std::uint64_t stride = 1;
    /// The last of a series may have failed, and so have ended without hearing from anyone.
    std::pair<Participant, Participant> latest;
    std::optional<std::int64_t> latest_series;

    void add(const Participant& low, const Participant& high);
    [[nodiscard]] trace::ClockCorrection correction() const;
  };

  std::map<std::pair<std::uint32_t, std::uint32_t>, Pair> pairs_;
};

/// These ranks read one clock.
struct HostClock {
  std::string host;
  std::vector<std::uint32_t> ranks;
  trace::ClockCorrection correction;
};

/// Sets the `clock` of each of the job's ranks, or at least of the `only` one, which then gets what
/// it would have got among all. The first host returned is the reference. If there are several,
/// this reads the lowest rank of each.
std::vector<HostClock> align_clocks(Job& job, std::optional<std::uint32_t> only = {},
                                    const capture::ReadProgress& progress = {});

}  // namespace optap::tools
