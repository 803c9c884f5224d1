#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "formats/capture/history.hpp"
#include "tools/analysis/base/breakdown.hpp"
#include "tools/analysis/steps/step_times.hpp"

namespace optap::tools {

/// Holds every step of one rank, where the capture has the ops of only some.
struct StepHistory {
  /// This flag marks a row that was made from the step's ops.
  static constexpr std::uint8_t kRead = 0x10;

  std::vector<capture::HistoryRow> rows;
  std::int32_t pid = 0;
  collector::StepSource source = collector::StepSource::optimizer;
  std::uint64_t steps = 0;
  std::uint64_t read_steps = 0;
  trace::Time median{};
  StepTime fastest;
  StepTime slowest;
  capture::HistorySum measured;  ///< It leaves out the warm-up.
  collector::StepSpans with_ops;
  bool has_calls = false;
  bool is_paused = false;  ///< Only the steps in windows were recorded, and are slower for it.

  /// Works out all that follows from `rows`, which must not be empty.
  void add_up();
  [[nodiscard]] bool is_thinned() const { return steps > rows.size(); }
  [[nodiscard]] bool has_ops(const capture::HistoryRow& row) const;
};

bool holds_step(const collector::StepSpans& spans, std::uint64_t step);

/// Returns a row for each step whose ops have been analysed.
std::vector<capture::HistoryRow> rows_of(const StepTimes& times, const Breakdown& breakdown);

struct HistoryChoice {
  StepRange range;
  /// These take the place of the stored rows of their steps. They are in order.
  std::span<const capture::HistoryRow> read;
  std::size_t most_rows = 1 << 21;  ///< More are thinned.
};

/// Returns nothing if the history has no step in the range, or counts them in another way than
/// `stats` does. It adds any damage to `stats`.
std::optional<StepHistory> read_step_history(const capture::RunFiles& files,
                                             collector::RunStats& stats,
                                             const HistoryChoice& choice);

}  // namespace optap::tools
