#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "formats/capture/history.hpp"
#include "tools/processor/process_run.hpp"

namespace optap::tools {

using capture::kShortestStall;

struct StepTime {
  std::uint64_t number = 0;
  trace::Time length{};
  trace::Time begin{};
  trace::StepForm form;
  std::int32_t tid = 0;  ///< It is known only of a call.

  [[nodiscard]] trace::Time end() const { return begin + length; }
};

/// Holds the finished steps of the main process.
struct StepTimes {
  collector::StepSource source = collector::StepSource::none;
  bool are_calls = false;  ///< Idle time lies between them, and they may overlap.
  std::vector<StepTime> steps;
  trace::Time median{};
  StepTime fastest;
  StepTime slowest;
  std::vector<std::string> advice;  ///< If there are no steps, it says how to get some.

  /// Returns whether a step is among the job's first, in which things still happen only once.
  [[nodiscard]] bool is_early(std::size_t step) const {
    return step < steps.size() && steps[step].number < 3;
  }
};

StepTimes step_times(const collector::RunStats& run, StepRange range = {});

/// Finds the step that a moment is in, as an index into `StepTimes::steps`. A run without steps is
/// taken as a single one. It caches its last answer, so only one thread may use it.
class StepIndex {
 public:
  explicit StepIndex(const StepTimes& times);

  [[nodiscard]] bool has_steps() const { return has_steps_; }
  [[nodiscard]] std::size_t size() const { return ends_.size(); }
  [[nodiscard]] trace::Time end_of(std::size_t step) const { return ends_[step]; }
  /// A run's first step compiles, allocates and starts workers, so it is no evidence of a fault.
  [[nodiscard]] bool is_warm_up(std::size_t step) const { return step == 0 && has_warm_up_; }
  /// Returns the number of steps without the warm-up.
  [[nodiscard]] std::size_t measured() const { return size() - (has_warm_up_ ? 1 : 0); }

  /// Where steps overlap, the answers from now on are among the steps of this thread. For a thread
  /// without steps, and for 0, a moment is in the step that began last.
  void follow_thread(std::int32_t tid) const {
    if (spans_.size() > 1 && tid != tid_) [[unlikely]] {
      switch_to(tid);
    }
  }

  [[nodiscard, gnu::always_inline]] std::optional<std::size_t> at(trace::Time time) const {
    if ((time < latest_.begin || time >= latest_.end) && !move_to(time)) [[unlikely]] {
      return std::nullopt;
    }
    return latest_.step;
  }

  /// Calls `take(step, time)` for the part of an interval that lies in each step.
  template <class Take>
  void spread(trace::Time begin, trace::Time end, const Take& take) const {
    const Spans& spans = spans_[followed_];
    for (auto span = std::ranges::upper_bound(spans, begin, {}, &Span::end);
         span != spans.end() && span->begin < end; ++span)
      take(span->step, std::min(end, span->end) - std::max(begin, span->begin));
  }

 private:
  struct Span {
    trace::Time begin{};
    trace::Time end{};
    std::size_t step = 0;
  };
  /// They are in order, and cut so that none overlaps the next.
  using Spans = std::vector<Span>;

  void switch_to(std::int32_t tid) const;
  /// Returns false if the moment is in no step.
  bool move_to(trace::Time time) const;

  /// The first has all steps. If calls overlap, each of their threads has one more.
  std::vector<Spans> spans_{1};
  std::map<std::int32_t, std::size_t> by_thread_;
  std::vector<trace::Time> ends_;
  mutable std::int32_t tid_ = 0;
  mutable std::size_t followed_ = 0;
  mutable Span latest_;
  bool has_steps_;
  bool has_warm_up_;
};

/// Returns how much of an interval lies between the process's windows.
inline trace::Time paused_during(const trace::Process& process, trace::Time begin,
                                 trace::Time end) {
  trace::Time sum{};
  for (const auto& [from, to] : process.pauses)
    sum += std::max(trace::Time{}, std::min(end, to) - std::max(begin, from));
  return sum;
}

}  // namespace optap::tools
