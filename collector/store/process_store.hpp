#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <memory>

#include "collector/scan/process_scanner.hpp"
#include "collector/scan/step_meter.hpp"
#include "collector/store/run_store.hpp"
#include "formats/capture/process_writer.hpp"
#include "formats/wire/control_block.hpp"

namespace optap::collector {

/// Says how far a process is with a window.
enum class WindowPhase : std::uint8_t {
  outside,
  recording,
  settling,  ///< It has closed the window, and GPU records may still come.
  done,      ///< It stays so until the window is over for all.
};

/// Stores the records of one process as they come, and keeps its running totals. A `TracedProcess`
/// owns it, and its `RingMerger` feeds it on the collector's thread. The totals leave out steps,
/// and all else that would grow for as long as the job runs, in a job with windows and once a plain
/// run has become long.
class ProcessStore final : public capture::RecordSink {
 public:
  ProcessStore(RunStore& run, std::uint32_t number, const capture::ProcessInfo& process,
               const capture::RunStarted& start, const wire::Session& session);

  void on_begin(const capture::Begin& begin) override;
  void on_end(const capture::End& end) override;
  void on_ops(const capture::OpBatch& batch) override;
  void on_record(const capture::Record& record) override;

  /// Puts in the journal what a reader needs to find its rank.
  /// `pid` is the one by which the collector knows it.
  void log_birth(pid_t pid, std::optional<std::uint32_t> ancestor);

  /// Writes out whatever is waiting.
  void flush();
  void close(wire::Ticks last_seen);

  /// With no `ticks`, the window holds the process from its start.
  void open_window(std::uint32_t number, std::optional<wire::Ticks> ticks);
  void close_window(wire::Ticks ticks);
  /// Writes the last of the window out.
  void pause();
  /// Ends a flight recorder's segment so that a copy of those so far is whole.
  void end_segment_for_copy() { end_segment_at(wire::read_ticks(tick_source_)); }

  /// Cuts a window out of a flight recorder, at the boundaries that the process itself would choose
  /// for this command. `on_opened` gives the window's number.
  void order_excerpt(const wire::ControlCommand& command, std::function<std::uint32_t()> on_opened);
  /// The excerpt is over for all processes.
  void leave_excerpt();
  [[nodiscard]] bool has_excerpt() const {
    return excerpt_.start_step != wire::kNoStep || excerpt_.phase == WindowPhase::recording;
  }
  [[nodiscard]] WindowPhase excerpt_phase() const { return excerpt_.phase; }

  [[nodiscard]] const capture::ProcessInfo& process() const { return process_; }
  [[nodiscard]] std::uint32_t number() const { return segment_.process; }
  [[nodiscard]] const auto& threads() const { return writer_.threads(); }
  /// These two hold for any window.
  [[nodiscard]] bool has_launched() const { return has_launched_; }
  [[nodiscard]] bool has_seen_ops() const { return seen_ops_ > 0 || has_launched_; }
  [[nodiscard]] std::uint64_t seen_ops() const { return seen_ops_; }

  /// This is the job's own count, as of its last recorded step.
  [[nodiscard]] std::uint64_t ended_steps() const { return ended_steps_; }
  /// This count goes on outside windows, if the run keeps a history.
  [[nodiscard]] std::uint64_t counted_steps() const {
    // Only the meter knows that the last of a job's calls has ended.
    if (!meter_) return counted_steps_;
    return std::max(counted_steps_, meter_->ended_steps()) - (meter_->skips_first_number() ? 1 : 0);
  }
  /// The run must keep a history.
  [[nodiscard]] StepMeter& meter() { return *meter_; }
  [[nodiscard]] const StepMeter& meter() const { return *meter_; }
  /// Returns the rank that torch has given it, or else its launcher.
  [[nodiscard]] std::optional<std::uint32_t> rank() const;
  /// It has gone while it had its process groups.
  [[nodiscard]] bool has_died() const { return has_died_; }
  /// Its op count is of those that were stored. The rest covers all that the job ran.
  [[nodiscard]] ProcessStats stats() const;
  [[nodiscard]] const ProcessStats& totals() const { return scanner_.totals(); }
  [[nodiscard]] std::uint64_t unstored_ops() const {
    return seen_ops_ - stored_ops_ + unstored_drops_;
  }

 private:
  struct Excerpt {
    WindowPhase phase = WindowPhase::outside;
    std::uint64_t start_step = wire::kNoStep;
    std::uint64_t stop_step = wire::kNoStep;
    std::function<std::uint32_t()> on_opened;
  };

  /// Updates the store's own counts. Returns whether the scanner gets the record too.
  bool observe(const capture::Record& record);
  void flush_if_full(std::size_t new_records = 1);
  void follow_rank(const wire::MetadataRecord& record);
  void count_step(const wire::StepEnded& step);
  void open_excerpt(wire::Ticks ticks);
  void close_excerpt(wire::Ticks ticks);
  /// Returns the step that is under way. A process without steps goes by those of the others.
  [[nodiscard]] std::uint64_t present_step() const;
  void end_segment_at(wire::Ticks ticks);
  void size_segments();
  void store_piece(bool ends_segment, bool ends_process = false);

  RunStore& run_;
  RunStore::OpenSegment segment_;
  capture::ProcessInfo process_;
  wire::TickSource tick_source_;
  pid_t pid_ = 0;
  std::size_t chunk_bytes_ = 0;
  capture::ProcessWriter writer_;
  ProcessScanner scanner_;
  std::unique_ptr<StepMeter> meter_;
  Excerpt excerpt_;
  std::uint64_t seen_ops_ = 0;
  std::uint64_t unstored_drops_ = 0;  ///< These ops were dropped in gaps that are not on disk.
  std::size_t unchecked_records_ = 0;
  std::uint64_t stored_ops_ = 0;
  std::uint64_t ended_steps_ = 0;
  std::uint64_t counted_steps_ = 0;
  std::uint64_t replaced_threads_ = 0;
  bool has_windows_;
  bool scans_ops_;
  bool has_launched_ = false;
  bool is_in_window_;
  /// The current segment got its first bytes at this time.
  std::optional<std::chrono::nanoseconds> segment_begun_;
  std::chrono::nanoseconds last_activity_{};
  std::chrono::nanoseconds next_sample_{};
  bool is_in_world_ = false;  ///< Torch has reported its rank, and it has not left.
  bool has_died_ = false;
  bool closed_ = false;
};

}  // namespace optap::collector
