#pragma once

#include <tsl/robin_map.h>

#include <cstdint>
#include <optional>
#include <string>
#include <tuple>
#include <utility>

#include "formats/trace/stacks.hpp"
#include "formats/trace/values.hpp"

namespace optap::collector {

/// An op that comes once in each turn of a loop.
struct LoopMarker {
  std::string name;
  std::uint64_t calls = 0;
};

/// Looks for the loop of a thread that has no steps: for ops that come back after an equal number
/// of others, many times in a row. An op of each layer does that only until the model's end.
class LoopFinder {
 public:
  /// Each op that has only user ranges around it, in order.
  void add(const trace::Operator& op, const trace::Stack& stack) {
    ++ops_;
    if (stack && stack->module_frame != nullptr) return;
    if (by_name_.size() == kMostLoopNames && !by_name_.contains(op.name_hash)) return;
    Rhythm& rhythm = by_name_[op.name_hash];
    const std::uint64_t gap = ops_ - std::exchange(rhythm.last, ops_);
    const std::uint64_t site = stack ? stack->hash : 0;
    rhythm.is_unfit |= std::exchange(rhythm.site, site) != site && rhythm.marker.calls > 0;
    if (++rhythm.marker.calls == 1) {
      rhythm.marker.name = op.name;
      for (const trace::Frame* frame = stack.get(); frame != nullptr; frame = frame->outer.get())
        rhythm.is_unfit |= frame->function == "__init__";
    } else if (std::exchange(rhythm.gap, gap) == gap) {
      if (++rhythm.run * gap <= rhythm.covered) return;
      rhythm.repeats = rhythm.run;
      rhythm.covered = rhythm.run * gap;
    } else {
      rhythm.run = 0;
    }
  }

  [[nodiscard]] std::uint64_t ops() const { return ops_; }

  /// Of the longest loop that holds a good part of the ops, the op that comes last.
  [[nodiscard]] std::optional<LoopMarker> marker() const {
    const auto rank = [](const Rhythm& rhythm) {
      return std::tuple(rhythm.covered / rhythm.repeats, rhythm.last);
    };
    const Rhythm* best = nullptr;
    for (const auto& [name, rhythm] : by_name_) {
      const bool is_loop =
          !rhythm.is_unfit && rhythm.repeats >= kFewestRepeats && rhythm.covered >= ops_ / 4;
      if (is_loop && (best == nullptr || rank(rhythm) > rank(*best))) best = &rhythm;
    }
    return best != nullptr ? std::optional(best->marker) : std::nullopt;
  }

 private:
  static constexpr std::size_t kMostLoopNames = 4096;
  static constexpr std::uint64_t kFewestRepeats = 2;

  struct Rhythm {
    LoopMarker marker;
    std::uint64_t last = 0;
    std::uint64_t gap = 0;      ///< Between its last two calls.
    std::uint64_t run = 0;      ///< So many of its last gaps equal the one before.
    std::uint64_t repeats = 0;  ///< This is the run that has covered the most ops.
    std::uint64_t covered = 0;
    std::uint64_t site = 0;
    bool is_unfit = false;  ///< Other lines call it too, or it only builds a model.
  };

  tsl::robin_map<std::uint64_t, Rhythm> by_name_;
  std::uint64_t ops_ = 0;
};

}  // namespace optap::collector
