/// Counts the steps of a job without an optimizer, by the calls of its models.
#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <optional>
#include <string_view>

#include "formats/wire/call_rule.hpp"
#include "formats/wire/clock.hpp"
#include "preload/session/session_state.hpp"

namespace optap::preload {

/// Tells whether the markers now in force need `ThreadCalls` to see every op. It needs
/// `session_mutex`.
bool needs_calls(bool is_recording);
/// Reports that ops go unseen from now on, so that the next one may be in the middle of a call.
void lose_calls();
/// Reports that every op is seen from now on. It needs `session_mutex`.
void resume_calls();

/// One thread's part of the count. Only that thread uses it.
class ThreadCalls {
 public:
  [[nodiscard]] bool is_in_operator() const { return holder_ != nullptr && holder_ != this; }

  /// Call this before the begin of an op is written, unless `is_in_operator`. A window may open or
  /// close meanwhile. `holder` names the op until `leave`.
  void enter(const void* holder, std::string_view name, bool is_range);
  /// The op that has just entered will enter again, under another name.
  void hand_over(const void* holder) {
    if (holder_ == holder) holder_ = this;
  }

  void leave(const void* holder) {
    if (holder_ == holder) [[unlikely]] {
      leave_operator();
    }
  }

 private:
  struct Context;

  struct Count {
    std::optional<wire::CallRule> rule;
    std::optional<wire::FunctionMarker> marker;
    std::uint32_t round = 0;
    std::uint32_t losses = 0;
  };

  void count(StepTally& tally, Count& count, std::string_view name, bool is_range);
  void leave_operator();

  const void* holder_ = nullptr;
  bool is_in_call_ = false;
  wire::Ticks call_end_;  ///< The latest op of a call ended then.
  wire::ClockPair origin_;
  std::uint64_t regions_ = 0;
  std::array<Count, kTallies.size()> counts_;
};

}  // namespace optap::preload
