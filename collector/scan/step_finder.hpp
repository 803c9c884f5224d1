#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "collector/scan/call_steps.hpp"
#include "collector/scan/loop_finder.hpp"
#include "collector/scan/step_inference.hpp"
#include "formats/capture/codec/op_batch.hpp"
#include "formats/trace/open_stack.hpp"

namespace optap::collector {

enum class StepSource : std::uint8_t { none, job, optimizer, marker, model };

struct Steps {
  StepSource source = StepSource::none;
  std::vector<Step> list;
  std::optional<LoopMarker> suggestion;  ///< Where there are none.
  bool has_own_ranges = false;  ///< The job has ProfilerStep#N ranges, for some steps or all.
  bool are_calls = false;       ///< They come from `CallSteps`, so idle time lies between them.
  bool has_interleaved_markers = false;  ///< Coroutines share the marker, so there are none.

  /// Whether the steps get spans of their own. Those would clash with ranges of the job's.
  [[nodiscard]] bool inferred() const { return !has_own_ranges; }
};

/// Watches the records of one process for what marks its steps.
///
/// A `ProcessScanner` owns it. It takes the job's own verdict on each marker where the capture has
/// one, and otherwise runs the same `wire::StepRule` on what the records show.
class StepFinder {
 public:
  /// With no `marker`, optimizer steps are the markers. If the job counted its steps by the same
  /// one, its count says where the whole steps of a window are, and gives their numbers.
  StepFinder(std::string marker, bool is_jobs_marker)
      : marker_(std::move(marker)), is_jobs_marker_(is_jobs_marker) {}

  /// `form` is null if the call has its values.
  void on_begin(const capture::Begin& begin, const capture::OpForm* form);
  void on_end(const capture::End& end);
  void on_metadata(capture::ThreadIndex index, const wire::MetadataRecord& record);
  void on_thread_exit(capture::ThreadIndex index);
  void on_boundary(const capture::WindowBoundary& boundary);

  /// Returns whether plain ops that begin now, and are no markers, may go to `count_plain_ops`.
  bool only_counts_plain_ops(capture::ThreadIndex index);
  /// Returns how many of `records` come before the first that may begin a plain marker.
  [[nodiscard]] std::size_t before_marker(std::span<const capture::OpRecord> records) const;
  void count_plain_ops(capture::ThreadIndex index, std::span<const capture::OpRecord> records);

  /// `calls` must have had the same records.
  [[nodiscard]] Steps steps(const CallSteps& calls) const;

 private:
  struct Frame {
    Ticks begin;
    std::uint32_t range = 0;  ///< 0 until a marker has ended inside it.
    std::optional<std::uint64_t> own_step;
    bool is_step_range = false;
    bool holds_none = false;  ///< It is asynchronous or a step of the job's, so it bounds no step.
    bool is_marker = false;
    bool in_marker = false;    ///< This and the next two hold for the frame itself too.
    bool in_operator = false;  ///< In anything but user ranges.
    bool in_backward = false;
  };

  struct Thread {
    trace::OpenStack<Frame> open;
    StepEvidence evidence;
    LoopFinder loops;
    wire::StepRule rule;
    StepShapes shapes;
    std::optional<Ticks> shapes_since;  ///< The first op that `shapes` holds began then.
    std::uint64_t shapes_backward_ops = 0;
    // These two are of the open marker.
    wire::MarkerFacts facts;
    std::optional<wire::StepMarker> verdict;
    // These two are the process's counts at the last marker.
    std::uint64_t backward_ops = 0;
    std::uint64_t forward_ops = 0;
    // These two are ranges: the first marker of the last update, and the one before that.
    std::uint32_t update = 0;
    std::uint32_t before_update = 0;
  };

  /// Holds the form of what a thread has run between two ends of a marker or a step.
  struct Piece {
    Ticks begin;
    Ticks end;
    trace::StepForm form;
  };

  Thread& thread_at(capture::ThreadIndex index);
  static const Frame* holder_of(Thread& thread);
  static bool needs_surface(const Thread& thread);
  static void note_surface(Thread& thread, const capture::Begin& begin, Ticks parent_begin);
  void open_marker(Thread& thread, Frame& frame, const capture::Begin& begin) const;
  void close_marker(Thread& thread, Frame& frame, Ticks end);
  static void add_to_iterations(Thread& thread, Frame& frame, const wire::StepMarker& verdict);
  static void add_open_ranges(Thread& thread, const Frame& marker);

  void add_shapes(Thread& thread, const trace::Call& call, const capture::OpForm* form, Ticks ticks,
                  std::int64_t sequence);
  /// Tells the thread's shapes of any backward pass, which may have run on another thread.
  void note_backward(Thread& thread);
  void end_piece(Thread& thread, Ticks ticks, bool has_stepped);
  void add_forms(Steps& steps) const;

  /// Returns the steps since the window opened.
  [[nodiscard]] std::vector<Step> current_steps() const;
  /// Forgets the evidence so far.
  void start_afresh(Ticks start, std::uint64_t first_number);

  std::string marker_;
  bool is_jobs_marker_;
  bool has_verdicts_ = false;
  /// A window has opened in the middle of a step, which has yet to end.
  bool is_in_partial_step_ = false;
  Ticks last_counted_;
  // These two are what the evidence of a new thread starts with.
  std::optional<Ticks> start_;
  std::uint64_t first_number_ = 0;
  /// A thread is here from its first op until it exits without having taken a step.
  std::map<capture::ThreadIndex, Thread> threads_;
  std::pair<capture::ThreadIndex, Thread*> latest_{};
  std::vector<Step> earlier_;  ///< These are the steps of the windows before this one.
  LoopFinder busiest_exited_;
  std::vector<Step> own_steps_;
  ModelFacts models_;
  std::vector<Piece> pieces_;
  bool has_own_steps_ = false;
  std::uint32_t open_step_ranges_ = 0;
  bool has_steps_beyond_own_ = false;
  std::uint64_t backward_ops_ = 0;
  std::uint64_t forward_ops_ = 0;
  std::optional<std::int64_t> lowest_sequence_;
};

}  // namespace optap::collector
