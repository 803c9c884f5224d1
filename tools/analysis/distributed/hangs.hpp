/// The collectives that some ranks are stuck in.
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
  std::chrono::nanoseconds since{};   ///< When the first rank entered.
  std::chrono::nanoseconds waited{};  ///< At least.
  std::vector<std::uint32_t> entered;
  std::vector<std::uint32_t> absent;   ///< Known not to have entered.
  std::vector<std::uint32_t> unknown;  ///< Members whose record cannot tell.
};

/// A place in a group's order at which its ranks made different calls.
struct Mismatch {
  CollectiveName name;
  std::chrono::nanoseconds since{};
  std::map<trace::CollectiveKind, std::vector<std::uint32_t>> ranks;
};

class Hangs {
 public:
  explicit Hangs(const std::map<std::uint32_t, RankLastState>& last_states)
      : last_states_(last_states) {}

  void add(const MatchedCollective& match);

  /// The first of each series, oldest first, and no more than a few hundred.
  [[nodiscard]] const std::vector<Hang>& hangs() const { return hangs_; }
  /// The oldest.
  [[nodiscard]] const std::optional<Mismatch>& mismatch() const { return mismatch_; }

 private:
  void find_mismatch(const MatchedCollective& match, std::chrono::nanoseconds since);
  void find_hang(const MatchedCollective& match, std::chrono::nanoseconds since);
  /// Null unless the rank would be in the meeting, had it entered.
  [[nodiscard]] const RankLastState* reliable_state(std::uint32_t rank, bool is_message) const;

  const std::map<std::uint32_t, RankLastState>& last_states_;
  std::int64_t series_ = 0;
  bool has_hang_ = false;
  /// The ranks that have entered one of the series since their record was last broken.
  std::set<std::uint32_t> followed_;
  std::vector<Hang> hangs_;
  std::optional<Mismatch> mismatch_;
};

}  // namespace optap::tools
