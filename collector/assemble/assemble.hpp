#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "collector/assemble/assembler.hpp"
#include "collector/assemble/survey.hpp"
#include "formats/capture/folder.hpp"
#include "formats/trace/events.hpp"

namespace optap::collector {

/// Steps from `first` up to, and without, `end`.
struct StepRange {
  std::uint64_t first = 0;
  std::uint64_t end = UINT64_MAX;
};

/// Throws if there is none.
std::vector<Step> steps_in(const ProcessSurvey* main, StepRange range);

struct AssembleOptions {
  Detail detail;
  /// Keeps only the ops that run during these steps of the main process. Ids do not change.
  std::optional<StepRange> steps;
  capture::ReadProgress progress;
};

trace::Run describe_run(const RunSurvey& survey);

/// Reads a surveyed run again, and gives its events to every sink.
void assemble_run(const capture::RunFiles& files, const RunSurvey& survey,
                  const AssembleOptions& options, std::span<trace::EventSink* const> sinks);

}  // namespace optap::collector
