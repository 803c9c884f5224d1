/// Holds what the two paths that record ops share: torch's callback, and the direct hooks.
#pragma once

#include <atomic>
#include <memory>
#include <new>
#include <optional>
#include <utility>
#include <vector>

#include "preload/sources/python/stack_reader.hpp"
#include "preload/sources/torch/c10d_calls.hpp"
#include "preload/sources/torch/model_calls.hpp"
#include "preload/sources/torch/observer_context.hpp"
#include "preload/sources/torch/schema_table.hpp"
#include "preload/sources/torch/value_encoder.hpp"
#include "preload/transport/thread_ring.hpp"

namespace optap::preload {

struct alignas(64) OpSettings {
  // This is set once, before the callbacks are added.
  bool layout_known = false;
  // These three change as windows open and close.
  std::atomic<bool> record_arguments{false};
  std::atomic<Counting> counting{Counting::off};
  std::atomic<bool> counts_calls{false};
  Layout layout;
};
inline constinit OpSettings op_settings;
inline constinit TorchApi torch_api;

/// Holds two hashes of an op's inputs or outputs, by which the two paths are compared.
struct ValuesDigest {
  std::uint64_t outline = 0;
  std::uint64_t content = 0;
};

/// Holds what is kept for one thread that runs ops. `TracedThreads` makes it at the thread's first
/// op and destroys it with the thread or the session. Only that thread uses it.
struct alignas(64) TracedThread {
  explicit TracedThread(std::shared_ptr<ThreadRing> ring) : shared(std::move(ring)) {}
  TracedThread(const TracedThread&) = delete;
  TracedThread& operator=(const TracedThread&) = delete;

  ~TracedThread() {
    // An op that this thread began may still end on another.
    if (!tokens->all_are_back()) static_cast<void>(tokens.release());  // NOLINT(*-unused-return-*)
  }

  [[nodiscard]] RingWriter& ring() const { return shared->writer; }

  /// Describes torch to the collector, once. Returns false if the ring had no room.
  bool send_torch_record();

  /// Tells whether `calls` must see the op that is about to begin.
  [[nodiscard]] bool counts_call() const {
    return op_settings.counts_calls.load(std::memory_order_relaxed) && !calls.is_in_operator();
  }

  bool can_use_fast_path = false;
  bool has_sent_torch_record = false;
  std::unique_ptr<TokenPool> tokens = std::make_unique<TokenPool>();
  std::shared_ptr<ThreadRing> shared;
  StackReader& stacks = StackReader::of(*shared);
  /// This is among torch's own variables for this thread.
  const std::byte* local_keys = torch_api.can_go_direct ? torch_api.local_keys() : nullptr;
  /// Holds the schema's number for each `direct::Plan`, or 0. It saves a look-up in `schemas`.
  std::vector<std::uint32_t> planned_schemas;
  SchemaTable schemas;
  ThreadCalls calls;
  ThreadSteps steps{torch_api};
  GroupCalls group_calls;
  /// It stands for what the callback saw of the watched call that is just returning.
  std::optional<ValuesDigest> watched_outputs;
};
using TracedThreads = SourceThreads<TracedThread>;

/// Torch runs these two around every op that does not go direct.
std::unique_ptr<ObserverContext> on_op_start(const void* record);
void on_op_end(const void* record, ObserverContext* context);

// Records are built in the ring itself. One built on the stack and then copied stalls the
// processor, which costs more than all the rest of the encoding.

template <class Record>
[[gnu::always_inline]] inline bool write_fast_path(RingWriter& ring, const Record& record) {
  return ring.try_write([&](Word* first, const Word* limit) __attribute__((always_inline)) {
    return record.encode(ring, first, limit);
  });
}

/// Writes the record whole if it fits the ring at all, and else with long values cut.
template <class Record>
RingWriter::Outcome write_slow_path(TracedThread& thread, const Record& record) {
  thread.ring().set_dropped_depth(thread.tokens->open_dropped.load(std::memory_order_relaxed));
  auto outcome = RingWriter::Outcome::too_large;
  for (const std::size_t longest : {SIZE_MAX, ValueEncoder::kCutLength}) {
    outcome = thread.ring().write([&](Word* first, const Word* limit) {
      return record.encode(thread.ring(), first, limit, longest);
    });
    if (outcome != RingWriter::Outcome::too_large) break;
  }
  return outcome;
}

/// `Outputs` has a `coverage`, tells whether it `is_empty`, and can `encode` itself.
template <class Outputs>
struct OpEnd {
  Outputs outputs;
  wire::OpKey key;
  wire::Ticks ticks;
  bool has_outputs = op_settings.record_arguments;

  [[gnu::always_inline]] [[nodiscard]] wire::Coverage coverage() const {
    return has_outputs ? outputs.coverage() : wire::Coverage::off;
  }

  [[gnu::always_inline]] Word* encode(const RingWriter& /*unused*/, Word* first, const Word* limit,
                                      std::size_t longest = SIZE_MAX) const {
    constexpr std::ptrdiff_t kWords = wire::kWordsOf<wire::EndRecord>;
    if (limit - first < kWords) return nullptr;
    Word* const out = has_outputs ? outputs.encode(first + kWords, limit, longest) : first + kWords;
    if (out == nullptr) return nullptr;
    new (first) wire::EndRecord{.header = {.kind = wire::RecordKind::end,
                                           .coverage = coverage(),
                                           .words = static_cast<std::uint32_t>(out - first)},
                                .ticks = ticks,
                                .op = key};
    return out;
  }
};

template <class Outputs>
[[gnu::noinline, gnu::cold]] void end_slow_path(TracedThread& thread, OpEnd<Outputs> end) {
  if (write_slow_path(thread, end) == RingWriter::Outcome::written) return;
  const bool is_lost = end.has_outputs && !end.outputs.is_empty();
  thread.ring().write_bare_end(end.ticks, end.key, is_lost ? wire::Coverage::lost : end.coverage());
}

template <class Outputs>
[[gnu::always_inline]] inline void write_end(TracedThread& thread, wire::OpKey key,
                                             Outputs outputs) {
  const OpEnd<Outputs> end{outputs, key, thread.ring().now()};
  if (!write_fast_path(thread.ring(), end)) [[unlikely]] {
    end_slow_path(thread, end);
  }
}

}  // namespace optap::preload
