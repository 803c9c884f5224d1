#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>

#include "formats/wire/step_rule.hpp"
#include "preload/session/session_state.hpp"

namespace optap::preload {

/// Tells when one thread ends a step, as it happens.
///
/// `wire::StepRule` knows that a turn is over only at the next turn's first marker, which is too
/// late for a window. So this class expects a turn to end as the one before did: with the same
/// optimizer, or with the outermost range that the loop puts around that. Where turns end in
/// different ways, a step is likely to have ended after its first marker, and is past once the next
/// pass begins.
class StepCounter {
 public:
  /// Markers that the user has named each end a step, so there is nothing to learn of them.
  StepCounter(std::uint64_t first_step, bool is_named)
      : rule_(first_step), step_(first_step), irregular_turns_(is_named ? 0 : 1) {}

  [[nodiscard]] bool is_in_marker() const { return open_markers_ > 0; }
  [[nodiscard]] bool is_in_first_update() const { return rule_.updates() == 1; }
  /// Whether the step would be past if a pass began now.
  [[nodiscard]] bool awaits_pass() const {
    return has_ended_ && irregular_turns_ > 0 && !is_in_marker() &&
           rule_.updates() >= most_updates_;
  }
  /// How many steps have ended.
  [[nodiscard]] std::uint64_t ended() const { return step_ + (has_ended_ ? 1 : 0); }
  /// Where each marker is a step and one has come, this is the step of the next.
  [[nodiscard]] std::uint64_t next_step() const { return step_ + 1; }

  void enter_range() { ++depth_; }

  std::optional<StepEnd> leave_range() {
    lowest_ = std::min(lowest_, --depth_);
    return end_if_due();
  }

  void enter_inner_marker() { ++open_markers_; }

  /// For an outermost one. All steps before that of the verdict are past.
  wire::StepMarker enter_marker(const wire::MarkerFacts& marker) {
    ++open_markers_;
    const std::size_t updates = rule_.updates();
    const wire::StepMarker verdict = rule_.add(marker);
    if (verdict.step != std::exchange(step_, verdict.step)) {
      if (irregular_turns_ == 1) most_updates_ = 0;
      if (irregular_turns_ > 0) --irregular_turns_;
      if (closer_ && last_ != *closer_) irregular_turns_ = kIrregularTurns;
      if (verdict.splits == 0) most_updates_ = std::max(most_updates_, updates);
      if (last_ != 0) closer_ = last_;
      // Only once, as between epochs, the loop may leave the range that it runs in.
      loop_depth_ = std::max(lowest_, std::exchange(lowest_before_, lowest_));
      has_ended_ = is_due_ = false;
    }
    last_ = marker.is_skipped ? closer_.value_or(0) : wire::StepRule::identity_of(marker);
    return verdict;
  }

  std::optional<StepEnd> leave_marker() {
    if (open_markers_ == 0) return std::nullopt;
    if (--open_markers_ > 0) return std::nullopt;
    lowest_ = depth_;
    is_due_ |= !has_ended_ && (irregular_turns_ > 0 || last_ == closer_.value_or(last_));
    return end_if_due();
  }

 private:
  /// How long one turn that ends in another way is remembered.
  static constexpr std::uint32_t kIrregularTurns = 64;

  std::optional<StepEnd> end_if_due() {
    if (!is_due_ || open_markers_ > 0 || depth_ > loop_depth_) return std::nullopt;
    is_due_ = false;
    has_ended_ = true;
    return irregular_turns_ > 0 ? StepEnd::likely : StepEnd::now;
  }

  wire::StepRule rule_;
  std::uint64_t step_;
  std::uint64_t last_ = 0;               ///< The optimizer that stepped last.
  std::optional<std::uint64_t> closer_;  ///< The one that ended the turn before.
  std::size_t most_updates_ = 0;         ///< In a recent turn.
  std::int64_t depth_ = 0;   ///< Below 0 once it has left ranges that it did not see begin.
  std::int64_t lowest_ = 0;  ///< Since the last marker.
  std::int64_t lowest_before_ = INT64_MIN;
  std::int64_t loop_depth_ = INT64_MAX;
  std::uint32_t irregular_turns_;
  std::uint32_t open_markers_ = 0;
  bool is_due_ = false;
  bool has_ended_ = false;
};

}  // namespace optap::preload
