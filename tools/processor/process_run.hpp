#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "collector/scan/run_stats.hpp"
#include "formats/capture/directory_layout.hpp"
#include "formats/trace/event_sink.hpp"
#include "tools/processor/event_builder.hpp"

namespace optap::tools {

/// Selects the steps from `first` up to, and without, `end`.
struct StepRange {
  std::uint64_t first = 0;
  std::uint64_t end = UINT64_MAX;

  [[nodiscard]] bool holds(std::uint64_t step) const { return step >= first && step < end; }
  [[nodiscard]] bool is_open_ended() const { return end == UINT64_MAX; }
};

/// What follows the last whole step counts as one more. Returns nothing if there is no whole step.
std::optional<std::uint64_t> unfinished_step(const collector::ProcessStats& process);

/// Returns when the process ran those steps, the unfinished one included, if it has any of them.
std::optional<collector::TimeSpan> find_span(const collector::ProcessStats* main, StepRange range);
/// Does the same, but throws if it has none, and says which steps there are.
collector::TimeSpan span_of(const collector::ProcessStats* main, StepRange range);

struct ProcessOptions {
  Detail detail;
  /// Keeps only the ops that run during these steps of the main process. Ids do not change.
  std::optional<StepRange> steps;
  capture::ReadProgress progress;
  /// These get every event, whatever `steps` says.
  std::span<trace::EventSink* const> unfiltered;
};

trace::Run describe_run(const collector::RunStats& stats);

/// Reads a scanned run again, and gives its events to every sink. Throws if the times of the events
/// add up to more than a `trace::Time` holds, so that no sink's total can overflow.
void process_run(const capture::RunFiles& files, const collector::RunStats& stats,
                 const ProcessOptions& options, std::span<trace::EventSink* const> sinks);

}  // namespace optap::tools
