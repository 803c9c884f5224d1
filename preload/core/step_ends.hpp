/// How the count of steps reaches the windows of this process.
#pragma once

#include <atomic>
#include <cstdint>

#include "preload/core/edges.hpp"

namespace optap::preload {

enum class StepEnd : std::uint8_t {
  now,
  likely,  ///< More optimizers may follow, so a window may open here but not close.
  past,    ///< The next step has begun, so a window may close here but not open.
};

/// The calling thread has ended so many steps. A window may open or close before this returns.
void end_step(StepTally& tally, std::uint64_t steps, StepEnd end);

/// Whether a window is to open or close once so many steps have ended.
bool is_edge_due(std::uint64_t steps);

/// The one that windows and the capture go by.
inline StepTally& recorded_tally() {
  return window_steps.marker != nullptr ? window_steps : job_steps;
}

inline constinit std::atomic<bool> has_compiled_optimizer{false};
/// `torch.compile` has made code for an optimizer, whose steps the counters must now look for.
void expect_compiled_optimizer();

}  // namespace optap::preload
