#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "collector/ingest/interner.hpp"
#include "collector/ingest/ring_reader.hpp"
#include "collector/ingest/symbolizer.hpp"
#include "formats/capture/codec/op_batch.hpp"
#include "formats/wire/handshake.hpp"
#include "formats/wire/shared_ring.hpp"

namespace optap::collector {

using UntracedHandler = std::function<void(std::string)>;
using ContentHandler = std::function<void(std::string_view)>;

/// Merges the rings of one process into one stream of records, ordered by time. It trusts nothing
/// in a ring, and gives up on one that the job has overwritten. A `TracedProcess` owns it, and only
/// the collector's thread uses it.
class RingMerger {
 public:
  RingMerger(wire::TickSource tick_source, capture::RecordSink& sink, Symbolizer& symbols,
             UntracedHandler on_untraced, ContentHandler on_content = {});

  void add_ring(const wire::Hello& hello, wire::SharedRing memory);

  /// Passes on, oldest first, the records from before `horizon`, and returns how full the
  /// fullest ring was.
  ///
  /// The caller reads `horizon`, then adds any new rings, then calls this. Whatever led to a
  /// record older than the horizon was then in its ring already, so an end never passes its begin.
  double drain(wire::Ticks horizon);

  /// Passes on the drops that no record has reported yet, in gaps that reach to `until`. A thread
  /// writes that record at its next op, which may come after the window or never.
  void take_open_gaps(wire::Ticks until);

  /// Takes all that is left in the rings of a process that was last seen alive at `last_seen`.
  void finish(wire::Ticks last_seen);

  /// Returns how many ops have come by each path since the last call.
  wire::OpPaths take_op_paths() { return std::exchange(op_paths_, {}); }

  /// Frees the rings of a process that lives on untraced.
  void discard_rings();

 private:
  /// Holds what is needed only while a thread's ring exists.
  struct Ring {
    Ring(capture::ThreadIndex index, wire::SharedRing shared)
        : thread(index), memory(std::move(shared)), reader(memory.view()) {}

    /// Provides fresh pages before a busy writer gets to them. In a virtual machine, a ring's
    /// worth of those can take 20 ms.
    void populate_ahead();

    capture::ThreadIndex thread;
    wire::SharedRing memory;
    RingReader reader;
    std::vector<trace::OperatorPtr> schemas{nullptr};
    std::optional<wire::Ticks> next;  ///< The next record has these, if before the horizon.
    std::size_t populated = 0;        ///< It counts words.
    std::uint32_t begun = 0;
    std::vector<trace::Stack> frames{nullptr};
    std::vector<trace::GpuShapePtr> gpu_shapes;
    wire::Drops recorded;  ///< The last gap record had these totals.
    wire::Drops passed_on;
    wire::Ticks passed_on_at;  ///< Drops were last passed on early at this time.
    std::string first_name;
    bool corrupt = false;
  };

  struct Thread {
    std::int32_t tid = 0;
    std::uint32_t ring = 0;
    wire::Ticks latest;
    std::vector<std::uint32_t> open;  ///< It holds the ordinals of the open ops.
    bool has_exited = false;
  };

  template <class Work>
  void guarded(Ring& ring, const Work& work);
  void merge(wire::Ticks horizon);
  void take_until(Ring& ring, wire::Ticks limit, wire::Ticks horizon);
  [[gnu::always_inline]] inline void take_begin(Ring& ring, Thread& thread,
                                                std::span<const Word> words);
  [[gnu::always_inline]] inline void take_end(const Ring& ring, Thread& thread,
                                              std::span<const Word> words);
  /// Takes an end that is not of its thread's innermost op.
  void take_other_end(const Ring& ring, std::span<const Word> words);
  [[gnu::always_inline]] inline void add_end(Thread& thread, std::span<const Word> words);
  /// Puts a record's operands behind those of the records that are waiting.
  [[gnu::always_inline]] inline void extract(const Interner::Entry& entry,
                                             std::span<const Word> values);
  /// Passes on the begins and ends that are waiting, which are all of `ring`.
  void flush_ops(const Ring& ring, std::optional<capture::EndTarget> target = {});
  void take_other(Ring& ring, wire::RecordKind kind, std::span<const Word> words);
  void take_frame(Ring& ring, std::span<const Word> words);
  void take_track_event(const Ring& ring, std::span<const Word> words);
  void take_torch(const Ring& ring, const wire::TorchRecord& record);
  void take_gap(Ring& ring, const wire::GapRecord& record);
  void take_open_gap(Ring& ring, wire::Ticks until);
  void pass_on_gap(Ring& ring, const wire::GapRecord& record);
  void retire(Ring& ring, wire::Ticks now);
  void free_if_done(capture::ThreadIndex index);

  Interner interner_;
  capture::OpBuffer ops_;
  std::vector<std::uint64_t> numbers_;
  std::vector<capture::TensorAddress> tensors_;
  wire::OpPaths op_paths_;
  bool has_torch_ = false;
  wire::TickSource tick_source_;
  capture::RecordSink& sink_;
  Symbolizer& symbols_;
  UntracedHandler on_untraced_;
  ContentHandler on_content_;
  std::vector<std::unique_ptr<Ring>> rings_;
  std::vector<Thread> threads_;
  std::map<std::uint32_t, capture::ThreadIndex> thread_of_ring_;
  std::deque<capture::ThreadIndex> free_indices_;  ///< The oldest comes first.
};

}  // namespace optap::collector
