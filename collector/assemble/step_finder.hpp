#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "collector/assemble/loop_finder.hpp"
#include "collector/assemble/optimizers.hpp"
#include "collector/assemble/step_plan.hpp"
#include "formats/capture/records.hpp"
#include "formats/trace/open_stack.hpp"

namespace optap::collector {

enum class StepSource : std::uint8_t { none, job, optimizer, marker };

struct Steps {
  StepSource source = StepSource::none;
  capture::ThreadIndex thread = 0;  ///< That inferred steps belong to.
  std::vector<Step> list;
  std::optional<LoopMarker> suggestion;  ///< Where there are none.

  [[nodiscard]] bool inferred() const { return source != StepSource::job; }
};

/// Watches the records of one process for what marks its steps.
class StepFinder {
 public:
  /// With no `marker`, optimizer steps are the markers. If the job counted its steps by the same
  /// one, its count says where the whole steps of a window are, and gives their numbers.
  explicit StepFinder(std::string marker, bool is_jobs_marker = true)
      : marker_(std::move(marker)), is_jobs_marker_(is_jobs_marker) {}

  void on_thread() { threads_.push_back(std::make_unique<Thread>()); }
  void on_begin(const capture::Begin& begin);
  void on_end(const capture::End& end);
  void on_thread_exit(capture::ThreadIndex index);
  void on_edge(const capture::Edge& edge);
  void on_step_ended(const wire::StepEnded& step);

  [[nodiscard]] Steps steps() const;

 private:
  struct Frame {
    Ticks begin;
    std::uint32_t range = 0;  ///< 0 until a marker turns up inside it.
    std::optional<std::uint64_t> own_step;
    bool async = false;
    bool is_marker = false;
    bool in_marker = false;    ///< This and the next hold for the frame itself too.
    bool in_operator = false;  ///< In anything but user ranges.
  };

  struct Thread {
    trace::OpenStack<Frame> open;
    StepEvidence evidence;
    LoopFinder loops;
    std::vector<Step> earlier;  ///< In the windows before this one.
    std::uint64_t marker_name = 0;
    std::vector<std::uint64_t> written;  ///< Storages, in the open marker.
    std::uint64_t backward_ops = 0;      ///< In the process, at the last marker.
    std::uint64_t backward_ops_at_write = 0;
  };

  static void note_surface(Thread& thread, const capture::Begin& begin, Ticks parent_begin);
  void note_write(Thread& thread, const capture::Begin& begin) const;
  static void open_marker(Thread& thread, const trace::Operator& op);
  void close_marker(Thread& thread, std::uint32_t range);

  [[nodiscard]] std::optional<LoopMarker> suggestion() const;

  /// Forgets the evidence so far.
  void start_afresh(Ticks start, std::uint64_t first_number);

  std::string marker_;
  bool is_jobs_marker_;
  /// A window has opened in the middle of a step, which has yet to end.
  bool is_in_partial_step_ = false;
  Ticks last_counted_;
  std::vector<std::unique_ptr<Thread>> threads_;
  Optimizers optimizers_;
  std::vector<Step> own_steps_;
  bool has_own_steps_ = false;
  std::uint64_t backward_ops_ = 0;
  std::optional<std::int64_t> lowest_sequence_;
};

}  // namespace optap::collector
