#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "collector/scan/run_stats.hpp"
#include "formats/capture/codec/op_batch.hpp"
#include "formats/trace/event_sink.hpp"
#include "formats/trace/open_stack.hpp"
#include "tools/processor/backward_stacks.hpp"
#include "tools/processor/collective_tracker.hpp"
#include "tools/processor/forward_ops.hpp"
#include "tools/processor/frame_spans.hpp"
#include "tools/processor/gpu/gpu_event_builder.hpp"
#include "tools/processor/live_allocations.hpp"
#include "tools/processor/sample_builder.hpp"
#include "tools/processor/tensor_identities.hpp"

namespace optap::tools {

/// These counters run on through all processes of a run.
struct NextIds {
  std::uint64_t op = 0;
  std::uint64_t tensor = 0;
  std::uint64_t last_correlation = 0;
  std::uint64_t last_span = 0;
};

/// These parts of the events are much work, and not every view needs them.
struct Detail {
  bool tensor_ids = false;
  bool inferred_spans = false;
  bool resources = false;

  Detail& operator|=(const Detail& other) {
    tensor_ids |= other.tensor_ids;
    inferred_spans |= other.inferred_spans;
    resources |= other.resources;
    return *this;
  }
};

/// Makes the second pass over the records of one scanned process, and turns them into events with
/// parents, ids, tensor identities and spans of frames. `process_run` makes one for each process,
/// and uses it on the thread that reads that rank.
class EventBuilder final : public capture::RecordSink {
 public:
  /// Only the time in `counted` is self time, so that a range around many steps can be cut to some.
  EventBuilder(const collector::RunStats& run, const collector::ProcessStats& stats, NextIds& ids,
               Detail detail, collector::TimeSpan counted, trace::EventSink& sink);

  void on_begin(const capture::Begin& begin) override;
  void on_end(const capture::End& end) override;
  void on_ops(const capture::OpBatch& batch) override;
  void on_record(const capture::Record& record) override;

  /// This must follow the last record.
  void finish();

 private:
  struct Frame {
    trace::OpId id = trace::OpId::none;
    trace::OpId parent = trace::OpId::none;
    trace::OpId forward_parent = trace::OpId::none;
    trace::CallPtr call;
    trace::Time begin{};
    trace::Time self{};
    std::int64_t sequence = -1;
    std::int64_t node_sequence = -1;
    std::uint32_t node_thread = 0;
    bool straddles = false;
    bool async = false;
    bool is_captured = false;
    std::optional<trace::ForwardOp> forward;
    /// They lie in its batch, and in `kept_numbers` once it has outlasted that.
    std::span<const std::uint64_t> numbers;
    std::vector<std::uint64_t> kept_numbers;
    TensorIdentities::OpState tensors;
    trace::ReplayFacts replay;
    std::vector<trace::Argument> arguments;
    trace::SignaturePtr argument_texts;  ///< It owns the strings of `arguments`.
    CollectivePtr collective;
    trace::Cause cause;
    std::size_t span_floor = 0;  ///< So many inferred spans are around it.
    LaunchContext context;       ///< It is set only where there is GPU work.

    void keep_numbers() {
      kept_numbers.assign(numbers.begin(), numbers.end());
      numbers = kept_numbers;
    }
  };

  /// An inferred step is no frame, since records count their position among those.
  struct OpenStep {
    trace::OpId id = trace::OpId::none;
    trace::OpId parent = trace::OpId::none;
    collector::Step span;
    trace::Time begin{};
    trace::CallPtr call;
    trace::Cause cause;
    std::size_t span_floor = 0;
    HostRangePtr range;
  };

  /// This is the innermost of a thread's ops and its step, or else the thread itself.
  struct Around {
    trace::OpId id = trace::OpId::none;
    const trace::Cause& cause;
    std::size_t span_floor = 0;
  };

  struct Thread {
    Thread(trace::Thread thread, collector::TimeSpan counted, NextIds& ids, trace::EventSink& sink)
        : event(std::move(thread)),
          inferred_spans(event, true, counted, ids.last_span, sink),
          calls(event, false, counted, ids.last_span, sink) {}

    trace::Thread event;
    FrameSpans inferred_spans;
    FrameSpans calls;
    trace::Time latest_call{};
    trace::OpenStack<Frame> open;
    std::optional<OpenStep> step;
    std::span<const collector::Step* const> steps_to_come;
    trace::Time latest{};
    /// Its first op since it was last sampled began or ended at this time.
    trace::Time first_edge = trace::Time::max();
    ForwardOps forward_ops;
    /// Its last record was a begin that holds all its inputs, which metadata may describe.
    bool has_just_begun = false;
  };

  [[gnu::always_inline]] inline Frame& begin_op(Thread& thread, const capture::Begin& begin);
  [[gnu::always_inline]] inline void end_op(Thread& thread, const capture::End& end);
  Frame& push_with_launch_context(capture::ThreadIndex index);

  void handle(const capture::ThreadStart& start);
  void handle(const capture::ThreadExit& /*exit*/) {}
  void handle(const capture::Gap& gap);
  void handle(const capture::Metadata& metadata);
  void handle(const capture::Position& position);
  void handle(const capture::Allocation& allocation);
  void handle(const capture::Launch& launch);
  void handle(const capture::GpuActivity& activity);
  void handle(const capture::TrackEvent& record);
  void handle(const capture::Sample& sample);
  void handle(const capture::Break& missing);
  void handle(const capture::WindowBoundary& boundary);
  void handle(const capture::ClockSample& /*sample*/) {}  // The scan has read them all.

  [[gnu::always_inline]] static inline Frame* innermost(Thread& thread);
  [[gnu::always_inline]] static inline Around around(Thread& thread);
  /// Returns the thread that made the autograd node of a backward op, or null.
  Thread* forward_thread_of(const trace::Call& call);
  /// Fills in the cause of something that begins now on `thread`, inside `outer`.
  [[gnu::always_inline]] inline void find_cause(Thread& thread, const trace::Cause& outer,
                                                const trace::Stack& stack, trace::Cause& cause);
  /// Completes a backward node or the engine's range around one, and tells that range of its node.
  void begin_backward(Thread& thread, const capture::Begin& begin, Frame& frame);
  void describe_op(capture::ThreadIndex index, const wire::MetadataRecord& record);
  void add_graph_node(Thread& thread, const wire::GraphNode& record);
  static LaunchContext launch_context_of(Thread& thread);
  [[gnu::always_inline]] inline trace::Time advance(Thread& thread, capture::Ticks ticks) const;
  /// It does nothing unless a step is due to open at `ticks`.
  void open_step(Thread& thread, capture::Ticks ticks);
  void close_step(Thread& thread);
  void close_spans();
  trace::OpId new_id() { return trace::OpId{ids_.op++}; }

  const collector::ProcessStats& stats_;
  NextIds& ids_;
  trace::EventSink& sink_;
  std::optional<TensorIdentities> identities_;
  Detail detail_;
  collector::TimeSpan counted_;
  LiveAllocations allocations_;
  BackwardStacks backward_stacks_;
  CollectiveTracker collectives_;
  SampleBuilder samples_;
  std::vector<trace::Ancestor> ancestors_{wire::kMaxStackDepth};
  std::vector<trace::Argument> arguments_;
  std::optional<GpuEventBuilder> gpu_;
  std::vector<std::unique_ptr<Thread>> threads_;
  std::map<std::uint64_t, Thread*> by_torch_number_;
  std::map<std::uint64_t, Thread*> by_tid_;
  std::vector<const collector::Step*> inferred_steps_;  ///< They are in the order of their threads.
};

}  // namespace optap::tools
