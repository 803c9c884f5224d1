/// Shows what comes of matching collectives across ranks.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "collector/scan/time_span.hpp"
#include "formats/base/json_writer.hpp"
#include "tools/analysis/distributed/hangs.hpp"
#include "tools/analysis/distributed/stragglers.hpp"
#include "tools/terminal/text_page.hpp"

namespace optap::tools {

struct CollectiveReport {
  std::vector<HostClock> clocks;
  std::map<std::uint32_t, RankLastState> last_states;
  /// Says when each rank ran the steps that are read, on the job's timeline, if it has any of them.
  std::map<std::uint32_t, std::optional<collector::TimeSpan>> spans;
  StragglerReport waits;
  std::vector<Hang> hangs;
  std::optional<Mismatch> mismatch;

  /// Fills in the rest, once `clocks`, `last_states` and `spans` are there.
  void match(CollectiveMatcher& matcher);
};

/// Says how the clocks were aligned, and what error is left. A single clock gets no line.
std::vector<std::string> clocks_in_words(const std::vector<HostClock>& clocks);

void add_collectives(TextPage& page, const CollectiveReport& report);
/// Adds members to the job's object.
void add_collectives(text::JsonObject& job, const CollectiveReport& report);

}  // namespace optap::tools
