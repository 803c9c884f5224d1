#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "formats/capture/history.hpp"
#include "tools/analysis/base/duration_histogram.hpp"
#include "tools/analysis/totals/step_work.hpp"

namespace optap::tools {

/// Adds up steps. It leaves out the run's warm-up, unless that is the only one.
struct StepTotal {
  trace::StepKind kind = trace::StepKind::unknown;
  std::uint64_t steps = 0;  ///< This alone counts the warm-up too.
  Percentiles lengths;
  trace::Time time{};  ///< A moment counts once, however many steps are under way.
  // These four are absent unless the shapes of every step tell.
  std::optional<double> mean_tokens;
  std::optional<double> mean_batch;
  std::optional<double> tokens_per_second;
  std::optional<double> generated_per_second;
  std::optional<double> flop_rate;
  /// It is the share of the GPU's highest rate that the known FLOPs amount to.
  std::optional<double> flop_utilization;
};

struct KindTotals {
  /// `work` matches the steps.
  static KindTotals of(const StepTimes& times, std::span<const Work> work);

  /// Takes the counts and times of each kind from a history of calls that is not thinned.
  void take_lengths(std::span<const capture::HistoryRow> rows);

  /// Returns null if no step is of that kind.
  [[nodiscard]] const StepTotal* find(trace::StepKind kind) const;

  std::vector<StepTotal> by_kind;  ///< Steps of no known kind have no row.
  StepTotal all;
  StepTotal generating;  ///< It has the steps that are prefill, decode or mixed.
  /// As in speculative decoding, a step is then not a token that the user gets.
  bool has_several_decoders = false;
};

}  // namespace optap::tools
