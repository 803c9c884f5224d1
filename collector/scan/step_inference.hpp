/// From the markers of one thread to its steps. docs/reference/steps.md states the rules.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <vector>

#include "formats/capture/codec/records.hpp"
#include "formats/trace/step_form.hpp"

namespace optap::collector {

using capture::Ticks;

/// It holds the records from `begin` to `end`, both included.
struct Step {
  std::uint64_t number = 0;
  Ticks begin;
  Ticks end;
  capture::ThreadIndex thread = 0;  ///< An inferred step belongs to the thread of its markers.
  trace::StepForm form;
};

/// What a thread's records have shown about its steps.
struct StepEvidence {
  /// A marker or an op around one. The first stands for the thread itself.
  struct Range {
    Ticks begin;
    std::optional<Ticks> end;
    std::uint32_t parent = 0;
    std::uint32_t depth = 0;
  };

  /// One turn of the job's loop, with the ranges of its first and its last marker.
  struct Iteration {
    std::uint64_t number = 0;
    std::uint32_t first = 0;
    std::uint32_t last = 0;
  };

  /// An op with nothing but user ranges around it.
  struct SurfaceOp {
    std::uint64_t name_hash = 0;
    Ticks begin;
    Ticks parent_begin;
    std::int64_t sequence = -1;
  };

  std::vector<Range> ranges{Range{}};
  std::vector<Iteration> iterations;
  /// Those near the first two iterations, which show where set-up ends.
  std::deque<SurfaceOp> surface;
  /// The lowest sequence number in a backward pass before the first marker.
  std::optional<std::int64_t> first_sequence;
  /// In a window that opened after set-up: the end of the step before the first, and its count.
  std::optional<Ticks> start;
  std::uint64_t first_number = 0;
};

/// Returns a step for each iteration. One whose predecessor is not on this thread begins too early,
/// and one whose range never ended is empty.
std::vector<Step> plan_steps(const StepEvidence& evidence);

}  // namespace optap::collector
