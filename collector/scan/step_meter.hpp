#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "collector/scan/call_steps.hpp"
#include "collector/scan/stack_roles.hpp"
#include "formats/capture/codec/op_batch.hpp"
#include "formats/capture/history.hpp"
#include "formats/capture/incident.hpp"
#include "formats/trace/open_stack.hpp"

namespace optap::collector {

struct MeteredStep {
  capture::HistoryRow row;
  /// The thread spent much of the step at this stack's own line. It is null if there is no such.
  trace::Stack stack;
  /// This set off the longest collection, or held the GIL in the longest wait.
  trace::Stack stall_stack;
  trace::StepForm form;  ///< It is known only of a call.
};

/// Measures each step of one process as its records come: its length, its parts and the causes
/// that held it up. It needs no ops, so it works in a paused job too. A `ProcessStore` owns it, and
/// uses it on the collector's thread.
///
/// Ops and ranges give the parts exactly, and looks at the stepping thread split what those leave.
/// Looks and stalls come late, so a step is held back for a moment after its end. Where the steps
/// are calls, their bounds come later still, so the looks and stalls wait for them.
class StepMeter {
 public:
  /// Says how the process has ended, as far as it has said so.
  struct Ending {
    std::optional<std::uint64_t> status;
    std::optional<std::string> exception;  ///< It is the class of one that nothing caught.
    trace::Stack traceback;
  };

  StepMeter(std::int32_t pid, capture::ClockSample origin, std::string marker, bool is_recording);
  /// `roles_` points into it.
  StepMeter(StepMeter&&) = delete;

  void on_begin(const capture::Begin& begin);
  void on_end(const capture::End& end);
  void on_ops(const capture::OpBatch& batch);
  void on_record(const capture::Record& record);
  /// From these ticks on, operators are seen or are not.
  void set_recording(bool is_recording, capture::Ticks ticks);

  /// Returns the steps that are complete, now that all records up to `now` have come. With
  /// `is_final` that is all that have ended.
  std::vector<MeteredStep> take_steps(capture::ClockSample now, bool is_final);

  /// Returns, once, the number of steps so far if they were calls that the job has withdrawn. The
  /// count has then started again.
  std::optional<std::uint64_t> take_restart() { return std::exchange(withdrawn_, std::nullopt); }

  [[nodiscard]] std::uint64_t ended_steps() const { return steps_.back().first; }
  /// A job that has missed calls numbers the others from 1.
  [[nodiscard]] bool skips_first_number() const { return first_call_ == 1 && ended_steps() > 0; }
  /// Tells whether the steps are calls, of which `count` have ended and no further one has begun.
  [[nodiscard]] bool is_idle_after(std::uint64_t count) const {
    return calls_.are_the_steps() && calls_.latest_open() == nullptr && ended_steps() >= count;
  }
  /// Where the steps are calls, it equals `since_progress`.
  [[nodiscard]] trace::Time since_last_step(capture::Ticks now) const;
  /// Returns for how long the stepping thread has neither ended a step nor worked on a model. A job
  /// whose steps are calls may wait for work between them, which does not count.
  [[nodiscard]] trace::Time since_progress(capture::Ticks now) const;
  [[nodiscard]] bool is_shutting_down(capture::Ticks now) const;
  /// Returns the step that has not ended, as if it did at `now`.
  [[nodiscard]] MeteredStep present_step(capture::Ticks now) const;
  [[nodiscard]] const Ending& ending() const { return ending_; }
  [[nodiscard]] capture::IncidentFrame own_line(const trace::Stack& stack) const;
  [[nodiscard]] bool compiles(const trace::Stack& stack) { return roles_.of(stack).compiles; }

 private:
  using Ticks = capture::Ticks;
  using HostPart = trace::HostPart;
  /// Holds ticks by part.
  struct PartTicks : std::array<double, trace::kHostParts.size()> {
    double& of(HostPart part) { return (*this)[static_cast<std::size_t>(part)]; }
    [[nodiscard]] double of(HostPart part) const { return (*this)[static_cast<std::size_t>(part)]; }
  };
  /// Looks split two of the parts that ranges give: `other`, and `optimizer` for its closure.
  using Splits = std::array<PartTicks, 2>;

  struct Frame {
    HostPart part = HostPart::other;
    bool is_async = false;
    bool is_transfer = false;
    bool in_operator = false;
  };

  struct Thread {
    std::int32_t tid = 0;
    trace::OpenStack<Frame> open;
    Frame inside;            ///< It is the innermost open op that is not asynchronous.
    Ticks since;             ///< Its part has not changed since then.
    std::uint64_t step = 0;  ///< The rest is of this step.
    PartTicks parts{};
    double optimizer_before = 0;  ///< It had this much as the optimizer's step began.
    std::uint64_t module_ops = 0;
  };

  /// Holds what a look has found of the stepping thread.
  struct Look {
    Ticks ticks;
    trace::Stack stack;
    std::uint64_t line = 0;  ///< It is a hash of the stack up to the user's line.
    bool in_optimizer = false;
    bool in_model = false;
    HostPart part = HostPart::other;  ///< This is what the stack is about.
    bool is_awake = true;
    bool is_blocked = false;
  };

  struct Step {
    std::uint64_t first = 0;
    std::uint64_t count = 1;
    Ticks begin;
    Ticks end{UINT64_MAX};
    bool is_recorded = false;
    bool evaluates = false;
    PartTicks parts{};
    Splits looked{};
    std::array<double, trace::kCauseParts.size()> causes{};
    double awake = 0;
    std::uint32_t looks = 0;
    std::uint32_t forward_moves = 0;  ///< So often a look found it elsewhere in a forward pass.
    std::uint64_t backward_nodes = 0;
    // A majority vote finds the line that has most of its time.
    std::uint64_t line = 0;
    double lead = 0;
    trace::Stack stack;
    double longest_stall = 0;
    trace::Stack stall_stack;
  };

  /// Describes an interval in which a thread was as a look found it, or was held up by a cause.
  struct Stretch {
    std::int32_t tid = 0;  ///< It is 0 for all threads.
    Ticks from;
    Ticks to;
    std::optional<trace::CausePart> cause;
    Look look;  ///< With a cause, it has only a stack.
  };

  void begin_op(Thread& thread, const trace::Call& call, Ticks ticks, const trace::Stack& stack);
  void end_op(Thread& thread, std::uint32_t above, Ticks ticks);
  void charge(Thread& thread, Ticks ticks);
  void start_first_step(Ticks ticks);
  void end_step(Thread& thread, const wire::CountedStep& counted);
  void on_metadata(const capture::Metadata& metadata);
  void on_sample(const capture::Sample& sample);
  void on_look(const capture::Sample& sample, const capture::ThreadLook& reading);
  [[nodiscard]] Look look_of(const capture::Sample& sample, trace::Wait wait);
  /// Counts it in the steps that it overlaps, or keeps it for calls that have yet to end.
  void add(Stretch stretch);
  static void count(const Stretch& stretch, Step& step);
  void on_call(const capture::Metadata& metadata, const wire::ModelCall& verdict);
  std::vector<MeteredStep> take_calls(Ticks now, bool is_final);
  [[nodiscard]] MeteredStep metered(const CallStep& call, Ticks end) const;
  [[nodiscard]] bool is_looked_at_in_model() const;
  [[nodiscard]] MeteredStep metered(const Step& step) const;
  [[nodiscard]] trace::Time time_of(double ticks) const;

  capture::ClockSample origin_;
  double tick_length_ = 1;  ///< The unit is the nanosecond.
  bool is_recording_;
  trace::SourceMap sources_;
  StackRoles roles_{&sources_};
  CallSteps calls_;
  std::deque<Stretch> stretches_;
  std::optional<std::uint64_t> first_call_;
  std::optional<std::uint64_t> withdrawn_;
  std::vector<Thread> threads_;
  std::int32_t stepping_tid_;
  std::optional<capture::ThreadIndex> stepping_thread_;
  std::uint64_t open_transfers_ = 0;
  std::deque<Step> steps_;  ///< The last one has not ended.
  std::optional<Look> last_look_;
  bool has_had_stack_ = false;
  Ticks without_stack_;  ///< It last ran without one then.
  Ticks progress_;
  /// A step that is too short for looks of its own is split as the latest such steps were.
  Splits recent_looks_{};
  // These three are of the latest step without an evaluation pass.
  trace::Time usual_length_{};
  std::uint64_t usual_module_ops_ = UINT64_MAX / 2;
  std::uint64_t usual_backward_nodes_ = 0;
  std::uint32_t evaluations_in_a_row_ = 0;
  Ending ending_;
  std::vector<wire::TracebackFrame> traceback_;
};

}  // namespace optap::collector
