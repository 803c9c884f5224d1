#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "collector/scan/stack_calls.hpp"
#include "collector/scan/step_inference.hpp"
#include "collector/scan/step_shapes.hpp"
#include "formats/capture/codec/op_batch.hpp"
#include "formats/trace/open_stack.hpp"

namespace optap::collector {

struct CallStep : Step {
  // These three are in ticks.
  std::uint64_t in_loader = 0;
  std::uint64_t in_forward = 0;
  std::uint64_t in_backward = 0;
};

/// Makes steps of the calls in one process: of its models, or of the module, function or range that
/// the marker names. A step is a call with the ops that follow it without a pause, so idle time is
/// in none, and steps on several threads may overlap. docs/reference/steps.md states the rules.
///
/// A `StepFinder` and a `StepMeter` own one each, and give it all records. It is not thread-safe.
class CallSteps {
 public:
  struct Options {
    std::string marker;
    /// It takes the job's verdicts that have this bit of `wire::ModelCall::serves`.
    std::uint64_t serves = 0;
    bool reads_stacks = false;  ///< Where there are no verdicts, it finds the calls itself.
  };

  explicit CallSteps(Options options);

  void on_begin(const capture::Begin& begin);
  void on_end(const capture::End& end);
  void on_ops(const capture::OpBatch& batch);
  void on_record(const capture::Record& record);

  /// Tells whether these are the steps of the process, as far as it has shown. They are not if it
  /// has an optimizer, or if the marker is an op or range that ends each turn of a training loop.
  [[nodiscard]] bool are_the_steps() const;
  /// Tells whether the marker is a range that coroutines share, which ends out of order.
  [[nodiscard]] bool has_interleaved_markers() const { return has_interleaved_markers_; }

  /// Returns all steps by their numbers, with those that are over if no more records come.
  [[nodiscard]] std::vector<Step> all_steps() const;

  // The rest is for following a job live.
  /// Ends the steps whose threads have run no op since `since`, unless they are still `in_call`.
  void end_quiet_steps(Ticks since, const std::function<bool(capture::ThreadIndex)>& in_call);
  /// Takes the steps out that ended before `until`, in order and as far as none before is open.
  std::vector<CallStep> take_ended(Ticks until);
  /// Returns the step that began last, if it has not ended.
  [[nodiscard]] const CallStep* latest_open() const;
  /// Tells whether that step is in an operator or in the marker's range.
  [[nodiscard]] bool is_in_op() const;

 private:
  struct Frame {
    enum class Kind : std::uint8_t { inner, range, outer_operator };

    Kind kind = Kind::inner;
    bool is_backward = false;
    bool is_loader = false;
    bool is_marker = false;
    std::uint32_t steps = 0;  ///< So many have begun in this range.
    Ticks begin;
    Ticks outer_floor;
  };

  struct OpenStep : CallStep {
    std::size_t level = 0;  ///< So many ranges are around it.
    bool is_in_call = true;
    bool has_paused = false;  ///< What follows is no part of it, unless a further call joins it.
    Ticks earliest;           ///< Nothing keeps it from beginning then.
    Ticks busy_since;
    std::optional<Ticks> loader_begin;
    std::uint64_t forward_so_far = 0;
    std::uint64_t backward_so_far = 0;
  };

  struct Thread {
    trace::OpenStack<Frame> open;
    std::size_t ranges = 0;  ///< This counts those outside operators.
    bool in_operator = false;
    bool in_backward = false;
    bool in_marker = false;
    std::optional<wire::ModelCall> verdict;  ///< It is on the next op.
    std::optional<OpenStep> step;
    std::optional<Step> previous;
    StepShapes shapes;
    Ticks floor;       ///< A step among the present ranges could begin then.
    Ticks last_edge;   ///< An op outside operators last began or ended then.
    Ticks busy_since;  ///< Those have come without a pause since then.
    Ticks call_end;
    /// A DataLoader has been asked since the last call, for this many ticks.
    std::optional<std::pair<Ticks, std::uint64_t>> loader;
  };

  Thread& thread_at(capture::ThreadIndex index);
  void begin_op(Thread& thread, const capture::Begin& begin, const capture::OpForm* form);
  void begin_outer_op(Thread& thread, const capture::Begin& begin, Frame& frame);
  void end_op(Thread& thread, std::uint32_t above, Ticks ticks);
  void end_range(Thread& thread, const Frame& frame, std::size_t level, Ticks ticks);
  void add_shapes(Thread& thread, const trace::Call& call, const capture::OpForm* form,
                  std::int64_t sequence);
  void note_activity(Thread& thread, Ticks ticks, bool is_idle_before) const;
  /// Returns what changes with this op, by the marker, the job's verdict or the op's stack.
  std::optional<wire::ModelCall> verdict_on(Thread& thread, const capture::Begin& begin);
  std::optional<wire::ModelCall> verdict_on_marker(const Thread& thread,
                                                   const capture::Begin& begin);
  void follow(Thread& thread, const capture::Begin& begin, const wire::ModelCall& verdict);
  void end_step(Thread& thread);
  /// The thread's records end here. `is_last` says that no window does, but all that is known.
  void cut_off(Thread& thread, Ticks ticks, bool is_last);
  static void drop_step(Thread& thread);
  void on_metadata(const capture::Metadata& metadata);
  void on_boundary(const capture::WindowBoundary& boundary);
  void forget_steps();
  [[nodiscard]] static bool is_between_ops(const Thread& thread);
  [[nodiscard]] trace::Time time_between(Ticks from, Ticks to) const;

  Options options_;
  std::optional<StackCalls> stacks_;
  ModelFacts models_;
  std::map<capture::ThreadIndex, Thread> threads_;
  std::optional<capture::ThreadIndex> latest_thread_;  ///< It began the latest step.
  std::vector<CallStep> ended_;
  std::vector<std::uint64_t> model_ids_;
  std::uint64_t next_number_ = 0;
  std::uint64_t counted_ = 0;  ///< The job has said that so many steps have ended.
  std::optional<capture::ClockSample> origin_;
  double tick_length_ = 1;  ///< The unit is the nanosecond.
  bool is_off_ = false;     ///< Other steps have shown up, for good.
  bool has_verdicts_ = false;
  bool expects_optimizer_ = false;
  bool has_windows_ = false;
  bool may_end_in_call_ = false;  ///< The process has not said that it ended well.
  bool has_failed_ = false;
  // These four are about a marker that names a range.
  bool has_marker_range_ = false;
  bool marker_holds_model_ = false;
  bool has_concurrent_markers_ = false;
  bool has_interleaved_markers_ = false;
};

}  // namespace optap::collector
