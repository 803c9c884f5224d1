/// Diagnostics are the warnings about a capture. One table describes their kinds, for the messages,
/// the JSON, the exit status of `diff --fail-above` and docs/reference/warnings.md.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "collector/scan/run_stats.hpp"

namespace optap::collector {

/// Each kind has a row in the table in diagnostic_kinds.cpp, in this order.
enum class DiagnosticKind : std::uint8_t {
  damaged,
  incomplete,
  stopped,
  no_torch,
  no_window,
  evicted,
  untraced,
  history,
  dropped,
  skipped,
  arguments,
  degraded,
  stacks,
  memory,
  no_gpu,
  gpu_lost,
  cubin,
  index_data,
  generated,
  missing_rank,
  import_truncated,
  import_gap,
  stalled,
  sampling,
  gpu_clock,
  gpu_xid,
  unfinished,
  dead_rank,
  launches,
  early_calls,
  no_marker,
};

enum class Severity : std::uint8_t {
  error,      ///< The capture is broken, ends early or is empty.
  data_loss,  ///< The capture is sound, but it lacks some events or details.
  notice,     ///< Nothing more is missing, but the reader should know.
};

/// The steps that a capture may lack, and that `diff --fail-above` therefore refuses to judge.
enum class LostSteps : std::uint8_t {
  none,
  any,         ///< Even the steps that it holds may be wrong.
  middle,      ///< Whole steps are missing between the first and the last.
  last,        ///< The job went on after the capture ends.
  maybe_last,  ///< The last steps are missing if the other input has more.
};

struct DiagnosticInfo {
  DiagnosticKind kind;
  std::string_view name;  ///< Scripts rely on it, as the "kind" in JSON.
  Severity severity;
  LostSteps lost_steps;
  std::string_view cause;
  std::string_view remedy;
};

std::span<const DiagnosticInfo> diagnostic_table();
std::string_view name_of(Severity severity);

/// A diagnostic says what one run lacks, or what its reader should know.
struct Diagnostic {
  DiagnosticKind kind;
  std::string message;

  [[nodiscard]] const DiagnosticInfo& info() const {
    return diagnostic_table()[static_cast<std::size_t>(kind)];
  }
};

/// Returns the diagnostics of a run. Those that explain others come first.
std::vector<Diagnostic> find_diagnostics(const RunStats& run);

/// Returns words such as "steps 0-4 and 996-999".
std::string steps_in_words(const StepSpans& spans);

}  // namespace optap::collector
