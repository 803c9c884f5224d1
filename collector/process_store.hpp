#pragma once

#include <cstdint>

#include "collector/assemble/surveyor.hpp"
#include "collector/run_store.hpp"
#include "formats/capture/process_writer.hpp"

namespace optap::collector {

/// Stores the records of one process as they come, and keeps its running totals. In a job with
/// windows those leave out steps, and all else that would grow for as long as the job runs.
class ProcessStore final : public capture::RecordSink {
 public:
  ProcessStore(RunStore& run, std::uint32_t number, const capture::ProcessInfo& process,
               const capture::RunStarted& start, const wire::Session& session);

  void on_thread(const capture::ThreadInfo& thread) override;
  void on_begin(const capture::Begin& begin) override;
  void on_end(const capture::End& end) override;
  void on_gap(const capture::Gap& gap) override;
  void on_note(capture::ThreadIndex thread, const wire::Note& note) override;
  void on_position(const capture::Position& position) override;
  void on_allocation(const capture::Allocation& allocation) override;
  void on_launch(const capture::Launch& launch) override;
  void on_gpu_activity(const capture::GpuActivity& activity) override;
  void on_thread_exit(capture::ThreadIndex thread) override;

  /// Puts in the journal what a reader needs to find its rank.
  void note_birth(std::optional<std::uint32_t> ancestor, std::optional<capture::RankPlace> place);

  /// Writes out whatever is waiting.
  void flush();
  void close(wire::Ticks last_seen);

  /// With no `ticks`, the window holds the process from its start.
  void open_window(std::uint32_t number, std::optional<wire::Ticks> ticks);
  void close_window(wire::Ticks ticks);
  /// Writes the last of the window out.
  void pause();
  /// Ends a flight recorder's segment so that a copy of those so far is whole.
  void end_segment_for_copy();

  [[nodiscard]] const capture::ProcessInfo& process() const { return process_; }
  [[nodiscard]] std::uint32_t number() const { return segment_.process; }
  [[nodiscard]] const auto& threads() const { return writer_.threads(); }
  /// In any window.
  [[nodiscard]] bool has_seen_ops() const { return seen_ops_ > 0 || has_launched_; }

  /// Its op count is of those on disk. The rest covers all that the job ran.
  [[nodiscard]] ProcessSurvey survey() const;
  [[nodiscard]] std::uint64_t unstored_ops() const {
    return seen_ops_ - stored_ops_ + unstored_drops_;
  }

 private:
  /// Calls `tell` with the writer, and flushes if that is due.
  template <class Tell>
  void write(const Tell& tell);
  void follow_rank(const wire::Note& note);
  void store_piece(bool ends_segment, bool ends_process = false);

  RunStore& run_;
  RunStore::OpenSegment segment_;
  capture::ProcessInfo process_;
  wire::TickSource tick_source_;
  std::size_t chunk_bytes_;
  capture::ProcessWriter writer_;
  Surveyor surveyor_;
  std::uint64_t seen_ops_ = 0;
  std::uint64_t unstored_drops_ = 0;  ///< Dropped ops whose gaps are not on disk.
  std::uint32_t records_ = 0;
  std::uint64_t stored_ops_ = 0;
  bool has_windows_;
  bool has_launched_ = false;
  bool is_in_window_;
  /// When the segment that is being written got its first bytes.
  std::optional<std::chrono::nanoseconds> segment_begun_;
  std::chrono::nanoseconds last_news_{};
  std::chrono::nanoseconds next_sample_{};
  bool is_in_world_ = false;  ///< Torch has told its rank, and it has not left.
  bool closed_ = false;
};

}  // namespace optap::collector
