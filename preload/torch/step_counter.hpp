#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <utility>

namespace optap::preload {

/// Tells when one thread ends a step, as it happens and from user ranges alone.
///
/// A turn of the job's loop is over once a marker comes again. So a step ends with the marker that
/// came last in the turn before, or with the outermost range that the loop puts around that.
/// Each function returns whether a step has just ended.
class StepCounter {
 public:
  void enter_range() { ++depth_; }

  bool leave_range() {
    lowest_ = std::min(lowest_, --depth_);
    return end_if_due();
  }

  /// `marker` tells optimizers apart. If the last turn lacked its usual end, it ends here.
  bool enter_marker(std::uint64_t marker) {
    if (open_markers_++ > 0) return false;
    auto* const end = turn_.begin() + turn_size_;
    const bool is_new_turn = end == turn_.end() || std::find(turn_.begin(), end, marker) != end;
    bool is_late = false;
    if (is_new_turn) {
      closer_ = *(end - 1);
      // Only once, as between epochs, the loop may leave the range that it runs in.
      loop_depth_ = std::max(lowest_, std::exchange(lowest_before_, lowest_));
      is_late = !std::exchange(has_ended_, false);
      is_due_ = false;
      turn_size_ = 0;
    }
    turn_[turn_size_++] = marker;
    return is_late;
  }

  bool leave_marker() {
    if (open_markers_ == 0) return false;
    if (--open_markers_ > 0) return false;
    lowest_ = depth_;
    is_due_ |= !has_ended_ && (loop_depth_ == kUnknown || turn_[turn_size_ - 1] == closer_);
    return end_if_due();
  }

 private:
  static constexpr std::int64_t kUnknown = INT64_MAX;

  bool end_if_due() {
    if (!is_due_ || open_markers_ > 0 || depth_ > loop_depth_) return false;
    is_due_ = false;
    return has_ended_ = true;
  }

  std::array<std::uint64_t, 16> turn_{};  ///< The markers so far in this one.
  std::size_t turn_size_ = 0;
  std::uint64_t closer_ = 0;
  std::int64_t depth_ = 0;   ///< Below 0 once it has left ranges that it did not see begin.
  std::int64_t lowest_ = 0;  ///< Since the last marker.
  std::int64_t lowest_before_ = INT64_MIN;
  std::int64_t loop_depth_ = kUnknown;
  std::uint32_t open_markers_ = 0;
  bool is_due_ = false;
  bool has_ended_ = false;
};

}  // namespace optap::preload
