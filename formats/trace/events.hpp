/// The event model. Every export and analysis is a view of it.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "formats/trace/collective.hpp"
#include "formats/trace/gpu.hpp"
#include "formats/trace/ids.hpp"
#include "formats/trace/ranks.hpp"
#include "formats/trace/replay.hpp"
#include "formats/trace/stacks.hpp"
#include "formats/trace/track_event.hpp"
#include "formats/trace/values.hpp"
#include "formats/wire/ring.hpp"

namespace optap::trace {

struct TensorIdentity {
  TensorId tensor = TensorId::none;
  StorageId storage = StorageId::none;
};

struct Run {
  std::string id;
  std::string host;
  Time start{};
  std::chrono::nanoseconds unix_offset{};  ///< Add to a `Time` for time since 1970.
  std::vector<std::string> diagnostics;    ///< What was lost or degraded, a sentence each.
  std::vector<GpuDevice> devices;          ///< Those that the main process used.
  std::uint32_t rank = 0;
  std::uint32_t world_size = 0;      ///< 0 if the job is not distributed.
  std::string backend;               ///< Of the default group, if torch told.
  std::vector<ProcessGroup> groups;  ///< Those that this rank is in, oldest first.
  ClockCorrection clock;             ///< `unix_offset` has it already.
  /// Since 1970, and the same for all ranks. Absent if the job is not distributed.
  std::optional<std::chrono::nanoseconds> job_start;
};

struct Process {
  std::int32_t pid = 0;
  std::string program;
  bool is_main = false;                ///< The rank itself, not one of its workers.
  const SourceMap* sources = nullptr;  ///< Lasts as long as the run's events come.
  std::vector<GpuDevice> devices;
  std::vector<const GeneratedFile*> generated;
  ContentReader read_content;
  Time begin{};
  Time end{};
  /// From the end of each window to the start of the next.
  std::vector<std::pair<Time, Time>> pauses;
};

struct Thread {
  OpId root = OpId::none;  ///< The parent of its outermost ops.
  std::int32_t tid = 0;
  std::uint64_t torch_thread = 0;
  std::string name;
};

/// The forward op whose gradient a backward op computes.
struct ForwardOp {
  OpId id = OpId::none;
  const Thread* thread = nullptr;
  Time begin{};
  Stack stack;
};

/// An op around another.
struct Ancestor {
  const Call* call = nullptr;
  const Cause* cause = nullptr;
};

/// The parts of an op's inputs or outputs that their `Signature` leaves out.
struct Operands {
  std::span<const std::uint64_t> numbers;
  std::span<const TensorIdentity> tensors;
};

/// The edges of a window that an op reaches across. Its times stop at those edges.
enum class Straddles : std::uint8_t { none, start, end, both };

inline std::string_view name_of(Straddles edges) {
  constexpr std::string_view kNames[] = {"", "start", "end", "both"};
  return kNames[static_cast<std::size_t>(edges)];
}

/// An operator, backward node, user range or step. It is valid only during `EventSink::on_op`.
struct Op {
  OpId id = OpId::none;
  OpId parent = OpId::none;
  /// What was open on the forward thread when this began.
  OpId forward_parent = OpId::none;
  const Thread& thread;
  const Thread& end_thread;
  const CallPtr& call;
  const SignaturePtr& result;
  /// For a user range, its stack has only the frames that stay around it to its end.
  const Cause& cause;
  std::span<const Ancestor> ancestors;  ///< Outermost first, and without steps.
  Operands inputs;
  Operands outputs;
  std::uint64_t first_tensor_id = 0;  ///< Tensors and storages with lower ids are older than it.
  Time begin{};
  Time end{};
  Time self{};  ///< How long it was the innermost op of its thread.
  std::int64_t sequence = -1;
  /// The op's own, except that the engine's range around a backward node has those of the node.
  std::int64_t node_sequence = -1;
  std::uint32_t node_thread = 0;
  const ForwardOp* forward = nullptr;
  bool unfinished = false;  ///< Its end is not in the capture; `end` is the last known moment.
  Straddles straddles = Straddles::none;
  const ReplayFacts* replay = nullptr;
  /// That of which this op is the call, if their ids agree, or else the work.
  const Collective* collective = nullptr;
  std::span<const Argument> arguments;  ///< Only a slice of another source than torch has them.
  bool inferred = false;
  bool overlaps = false;  ///< It does not nest with the other ops of its thread.
};

/// A call of a function.
struct FrameSpan {
  const Thread& thread;
  const Stack& frame;
  std::uint64_t id = 0;      ///< Counted from 1 through the run, apart from ops.
  std::uint64_t parent = 0;  ///< The nearest around it that is as native or not as this is, or 0.
  Time begin{};
  Time end{};
  Time self{};
  /// It was not timed, and reaches from the first to the last op that had it in its stack.
  bool inferred = false;
  bool unfinished = false;
};

/// How much is known of the memory around a change.
struct HeapKnowledge {
  /// Rises where changes are missing. Blocks from before that may have been freed unseen.
  std::uint32_t stretch = 0;
  bool frees_unseen_block = false;  ///< One whose allocation is not in this stretch.
  bool has_partial_total = false;   ///< The total leaves out such blocks.
};

struct Allocation {
  const Thread& thread;
  Time time{};
  OpId op = OpId::none;
  const Cause& cause;
  const Stack& owner;         ///< What its memory is charged to: for a free, as at the allocation.
  wire::MemoryChange change;  ///< With its size and total filled in on the CPU too.
  HeapKnowledge knowledge;

  /// The most that this change shows to have been allocated.
  [[nodiscard]] std::uint64_t highest_total() const {
    const auto bytes = static_cast<std::uint64_t>(change.bytes);
    return change.allocated - (knowledge.frees_unseen_block ? bytes : 0);
  }
};

/// A stretch in which a thread's ring was full.
struct Gap {
  const Thread& thread;
  Time begin{};
  Time end{};
  Time stalled{};
  wire::Drops dropped;
  std::uint64_t depth = 0;  ///< Dropped ops that were still open at its end.
};

}  // namespace optap::trace
