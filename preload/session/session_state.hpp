/// Opens and closes the windows of this process, on the collector's commands and at steps.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <string>

#include "formats/wire/call_rule.hpp"
#include "formats/wire/control_block.hpp"
#include "preload/session/data_source.hpp"

namespace optap::preload {

/// Holds the steps that have ended by one marker, on any thread.
struct StepTally {
  std::atomic<const std::string*> marker{nullptr};  ///< It is null while no steps are counted.
  std::atomic<std::uint64_t> ended{0};
  std::atomic<std::uint32_t> round{0};  ///< Rises when the count starts again.
  /// So many calls or named markers have begun a step. Several threads may be in one each.
  std::atomic<std::uint64_t> begun{0};
  std::atomic<bool> has_named_op{false};  ///< An op or a range has had the marker's name.
};
inline constinit StepTally job_steps;
/// Counts for a window that has a marker of its own.
inline constinit StepTally window_steps;
inline constexpr std::array kTallies{&job_steps, &window_steps};

/// Returns the tally that windows and the capture go by.
inline StepTally& recorded_tally() {
  return window_steps.marker != nullptr ? window_steps : job_steps;
}

enum class StepEnd : std::uint8_t {
  now,
  likely,  ///< More optimizers may follow, so a window may open here but not close.
  past,    ///< The next step has begun, so a window may close here but not open.
};

/// Reports how many steps the calling thread has ended. A window may open or close meanwhile.
void end_step(StepTally& tally, std::uint64_t steps, StepEnd end);

/// Returns how the process is sampled outside windows, or null if its collector keeps no history.
const wire::TraceConfig* paused_config();

/// Tells whether a window is to open or close once so many steps have ended.
bool is_transition_due(std::uint64_t steps);

/// Tells whether the tally's steps are calls, as far as the job has shown.
bool counts_calls(const StepTally& tally);
/// Tells whether someone needs those steps outside a window too. It needs `session_mutex`.
bool are_calls_awaited();
/// These two report what marks the steps. Any calls that were counted until then are withdrawn.
void expect_optimizer();
void expect_named_op(StepTally& tally);
/// Writes a verdict of the `wire::CallRule` for whoever goes by that tally.
void emit_call(const StepTally& tally, wire::ModelCall call);

inline constinit std::atomic<bool> has_compiled_optimizer{false};
/// Reports that `torch.compile` has compiled an optimizer, whose steps must now be looked for.
void expect_compiled_optimizer();

/// Starts recording in a job without windows.
void record_to_the_end(const wire::TraceConfig& config);

/// Closes any window and starts afresh. With null, every source is turned off altogether.
void use_control_block(wire::ControlBlock* control);
void apply_command(const wire::ControlCommand& next);
/// Closes a window whose time is up. Returns how soon that may next be so.
std::chrono::nanoseconds close_if_due();

/// Has every source look again at what it should do, with the window as it is.
void reconfigure_sources();

/// Runs in a forked child, under `session_mutex`. The child stays in its parent's window, and
/// counts its own steps.
void inherit_window();
/// Gives a child its own block. Until then it opens and closes no window, so this takes no lock.
void report_window_to(wire::ControlBlock* control);

/// Has the process report the status that it passes to exit(). Only its parent could learn that
/// otherwise, and the parent is often not optap. Call it once in each session.
void watch_exit();

}  // namespace optap::preload
