#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "formats/capture/codec/dictionary.hpp"
#include "formats/capture/codec/records.hpp"
#include "formats/capture/codec/segment_encoder.hpp"
#include "formats/trace/open_stack.hpp"

namespace optap::capture {

/// Turns the records of one process into the bytes of its segments. Each segment opens with
/// the lasting notes and the ops that were open, without their inputs, so it can be read alone.
///
/// Between windows it writes nothing, and only keeps track of those.
class ProcessWriter final : public RecordSink {
 public:
  static constexpr std::uint64_t kSegmentBytes = std::uint64_t{4} << 20;

  /// Bytes to append to a segment.
  struct Piece {
    std::uint32_t segment = 0;
    std::string bytes;
    std::uint64_t ops = 0;  ///< That begin in it.
    bool is_last = false;   ///< Of its segment.
  };

  struct OpenOp {
    Ticks ticks;
    std::int64_t sequence = -1;
    trace::CallPtr call;
    trace::Stack stack;
  };

  struct Thread {
    ThreadInfo info;
    ThreadIndex stored = 0;  ///< Its index in the segments, which no other thread ever has.
    trace::OpenStack<OpenOp> open;
    /// When it ended `open.last_removed()`, if it has begun no op since.
    std::optional<Ticks> idle_since;
    bool has_exited = false;
  };

  /// It starts in a window that holds the process from its start.
  explicit ProcessWriter(SegmentHeader header, std::uint64_t segment_bytes = kSegmentBytes);

  void on_begin(const Begin& begin) override;
  void on_end(const End& end) override;
  void on_record(const Record& record) override;

  /// The last record. `last_seen` is when the process was last known to be alive.
  void process_exit(Ticks last_seen);

  /// Only while paused. `later` leads the window's further segments.
  void open_window(Ticks ticks, Lead later);
  /// Likewise, for a window that holds the process from its start.
  void open_at_start(Lead later);
  /// Notes and GPU activities are still written, until `pause`.
  void close_window(Ticks ticks);
  /// Forgets whatever has not been flushed.
  void pause();
  /// Marks that a copy of the segments so far may end here. The next flush must end the segment.
  void mark_window_end(Ticks ticks);

  void limit_segments(std::uint64_t bytes) { segment_limit_ = bytes; }
  /// The last piece of `segment` was not stored. The next segment's number shows a reader the hole.
  void abandon(std::uint32_t segment);

  [[nodiscard]] bool is_recording() const { return records_ops_; }
  [[nodiscard]] const std::vector<Thread>& threads() const { return threads_; }
  [[nodiscard]] bool has_pending() const { return has_pending_; }
  /// Without what a new segment repeats.
  [[nodiscard]] std::size_t pending_bytes() {
    return segment_ ? segment_->pending_bytes() - repeated_bytes_ : 0;
  }

  /// `now` must be later than every record so far. Not while paused.
  Piece flush(const ClockSample& now, bool ends_segment = false);

 private:
  void write_metadata(ThreadIndex thread, const wire::MetadataRecord& record);
  void start_thread(const ThreadStart& start);
  void end_thread(ThreadIndex index);
  /// Returns the segment, with `thread` selected.
  SegmentEncoder& on(ThreadIndex thread);
  void start_segment();
  void start_next_segment(std::uint32_t number);
  /// Calls `write`, and then names the modules of `stack` if this segment has not.
  template <class Write>
  void write_with_stack(ThreadIndex thread, const trace::Stack& stack, const Write& write);
  void name_modules(const trace::Stack& stack);

  SegmentHeader header_;
  std::uint64_t segment_limit_;
  std::vector<Thread> threads_;
  std::vector<wire::MetadataRecord> lasting_metadata_;
  std::map<std::uint64_t, wire::ModuleName> module_names_;
  std::set<std::uint64_t> named_modules_;    ///< In this segment.
  std::unique_ptr<SegmentEncoder> segment_;  ///< Null while paused.
  bool records_ops_ = true;
  Lead later_lead_ = Lead::previous;
  Ticks latest_;
  std::uint32_t segment_number_ = 0;
  std::uint64_t segment_bytes_ = 0;
  std::size_t resumed_bytes_ = 0;
  std::size_t repeated_bytes_ = 0;
  ThreadIndex next_stored_ = 0;
  std::uint64_t pending_ops_ = 0;
  bool has_pending_ = true;
};

}  // namespace optap::capture
