#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "tools/analysis/distributed/rank_last_state.hpp"
#include "tools/analysis/distributed/stragglers.hpp"

namespace optap::tools {

struct Hang {
  CollectiveName name;
  std::chrono::nanoseconds since{};   ///< The first rank entered then.
  std::chrono::nanoseconds waited{};  ///< The wait took at least this long.
  std::vector<std::uint32_t> entered;
  std::vector<std::uint32_t> absent;   ///< These are known not to have entered.
  std::vector<std::uint32_t> unknown;  ///< The trace cannot tell whether these entered.
};

/// Describes a collective for which the ranks of a group made different calls.
struct Mismatch {
  CollectiveName name;
  std::chrono::nanoseconds since{};
  std::map<trace::CollectiveKind, std::vector<std::uint32_t>> ranks;
};

/// Finds the collectives that some ranks waited in and others never entered, and those whose ranks
/// made different calls. It takes the matches on one thread, after all ranks have been read.
class Hangs {
 public:
  explicit Hangs(const std::map<std::uint32_t, RankLastState>& last_states)
      : last_states_(last_states) {}

  void add(const MatchedCollective& match);

  /// Returns the first hang of each series, oldest first, and no more than a few hundred.
  [[nodiscard]] const std::vector<Hang>& hangs() const { return hangs_; }
  /// Returns the oldest mismatch.
  [[nodiscard]] const std::optional<Mismatch>& mismatch() const { return mismatch_; }

 private:
  void find_mismatch(const MatchedCollective& match, std::chrono::nanoseconds since);
  void find_hang(const MatchedCollective& match, std::chrono::nanoseconds since);
  /// Returns null unless the trace would show that the rank entered the collective, had it done so.
  [[nodiscard]] const RankLastState* reliable_state(std::uint32_t rank, bool is_message) const;

  const std::map<std::uint32_t, RankLastState>& last_states_;
  std::int64_t series_ = 0;
  bool has_hang_ = false;
  /// These ranks have entered a collective of the series since the last gap in their trace.
  std::set<std::uint32_t> followed_;
  std::vector<Hang> hangs_;
  std::optional<Mismatch> mismatch_;
};

}  // namespace optap::tools
