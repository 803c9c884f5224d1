/// This is the event model. Every export and analysis is a view of it.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "formats/trace/collective.hpp"
#include "formats/trace/gpu.hpp"
#include "formats/trace/gpu_health.hpp"
#include "formats/trace/ids.hpp"
#include "formats/trace/ranks.hpp"
#include "formats/trace/samples.hpp"
#include "formats/trace/stacks.hpp"
#include "formats/trace/values.hpp"
#include "formats/wire/records.hpp"
#include "formats/wire/replay.hpp"
#include "formats/wire/ring.hpp"

namespace optap::trace {

struct TensorIdentity {
  TensorId tensor = TensorId::none;
  StorageId storage = StorageId::none;
};

/// Describes a source that torch.compile produced.
struct GeneratedFile {
  std::string name;    ///< It is safe in a path. Within a process, one name has one content.
  std::string kernel;  ///< It names the file's Triton kernel, if it has one.
  wire::ContentId content;
};

/// It is absent if the capture lacks it. It is valid until the next call.
using ContentReader = std::function<std::optional<std::string_view>(const wire::ContentId&)>;

/// Holds what an op was recorded with for the sake of a replay.
struct ReplayFacts {
  std::string_view backend;  ///< It is "triton" or "cpp" if the op launches a generated kernel.
  const GeneratedFile* file = nullptr;
  std::vector<wire::IndexInput> index_inputs;
};

struct Run {
  std::string id;
  std::string host;
  Time start{};
  std::chrono::nanoseconds unix_offset{};  ///< Adding it to a `Time` gives time since 1970.
  std::vector<std::string> diagnostics;    ///< Each says what was lost or degraded.
  std::vector<GpuDevice> devices;          ///< The main process used these.
  std::uint32_t rank = 0;
  std::uint32_t world_size = 0;      ///< It is 0 if the job is not distributed.
  std::string backend;               ///< It is the default group's, if torch told.
  std::vector<ProcessGroup> groups;  ///< This rank is in these, oldest first.
  ClockCorrection clock;             ///< `unix_offset` has it already.
  /// It counts from 1970, and is the same for all ranks. Only a distributed job has one.
  std::optional<std::chrono::nanoseconds> job_start;
};

struct Process {
  std::int32_t pid = 0;
  std::string program;
  bool is_main = false;                ///< It is the rank itself, and not one of its workers.
  const SourceMap* sources = nullptr;  ///< It lasts as long as the run's events come.
  std::vector<GpuDevice> devices;
  std::vector<const GeneratedFile*> generated;
  ContentReader read_content;
  Time begin{};
  Time end{};
  /// Each reaches from the end of a window to the start of the next.
  std::vector<std::pair<Time, Time>> pauses;
  bool is_only_sampled = false;  ///< It is a worker that ran no op, and so has no `Thread`.
  ThreadSetting thread_setting;
  Stack program_starter;  ///< If just one line of the user's starts programs, this is its frame.
  std::shared_ptr<const GpuHistories> gpu_histories;  ///< They are by device. It may be null.
};

struct Thread {
  OpId root = OpId::none;  ///< It is the parent of its outermost ops.
  std::int32_t tid = 0;
  std::uint64_t torch_thread = 0;
  std::string name;
};

/// Describes the forward op whose gradient a backward op computes.
struct ForwardOp {
  OpId id = OpId::none;
  const Thread* thread = nullptr;
  Time begin{};
  Stack stack;
};

/// Describes an op around another.
struct Ancestor {
  const Call* call = nullptr;
  const Cause* cause = nullptr;
  OpId id = OpId::none;
};

/// Holds the parts of an op's inputs or outputs that their `Signature` leaves out.
struct Operands {
  std::span<const std::uint64_t> numbers;
  std::span<const TensorIdentity> tensors;
};

/// Says which boundaries of a window an op reaches across. Its times stop there.
enum class Straddles : std::uint8_t { none, start, end, both };

inline std::string_view name_of(Straddles boundaries) {
  constexpr std::string_view kNames[] = {"", "start", "end", "both"};
  return kNames[static_cast<std::size_t>(boundaries)];
}

using wire::Argument;

/// Describes a slice, an instant or a counter's sample, from a source with no record of its own.
/// A slice on a thread's own track nests with that thread's ops, so it comes as an `Op` instead.
/// A counter belongs to its process and is known by its name. It has no track and no arguments.
struct TrackEvent {
  enum class Kind : std::uint8_t { slice, instant, counter };

  Kind kind = Kind::instant;
  std::int32_t tid = 0;    ///< This thread recorded it.
  std::string_view track;  ///< It is a track of the process, or empty for that thread's own.
  std::string_view name;
  Time begin{};
  Time end{};        ///< It equals `begin` except in a slice.
  double value = 0;  ///< Only a counter has one.
  std::span<const Argument> arguments;
};

/// Describes an operator, backward node, user range or step. It is valid only during `on_op`.
struct Op {
  OpId id = OpId::none;
  OpId parent = OpId::none;
  /// It is what was open on the forward thread when this began.
  OpId forward_parent = OpId::none;
  const Thread& thread;
  const Thread& end_thread;
  const CallPtr& call;
  const SignaturePtr& result;
  /// For a user range, its stack has only the frames that stay around it to its end.
  const Cause& cause;
  std::span<const Ancestor> ancestors;  ///< They go from the outermost in, and leave out steps.
  Operands inputs;
  Operands outputs;
  std::uint64_t first_tensor_id = 0;  ///< Tensors and storages with lower ids are older than it.
  Time begin{};
  Time end{};
  Time self{};  ///< For this long it was the innermost op of its thread.
  std::int64_t sequence = -1;
  /// They are the op's own, but the engine's range around a backward node has those of the node.
  std::int64_t node_sequence = -1;
  std::uint32_t node_thread = 0;
  const ForwardOp* forward = nullptr;
  bool unfinished = false;  ///< Its end is not in the capture; `end` is the last known moment.
  Straddles straddles = Straddles::none;
  const ReplayFacts* replay = nullptr;
  /// This op is the collective's call if their ids agree, and otherwise its work.
  const Collective* collective = nullptr;
  std::span<const Argument> arguments;  ///< Only a slice of another source than torch has them.
  bool inferred = false;
  bool is_captured = false;  ///< Its GPU work went into a CUDA graph, and runs only in replays.
  bool overlaps = false;     ///< It does not nest with the other ops of its thread.
};

/// Describes a call of a function.
struct FrameSpan {
  const Thread& thread;
  const Stack& frame;
  std::uint64_t id = 0;      ///< It is counted from 1 through the run, apart from ops.
  std::uint64_t parent = 0;  ///< It is the nearest outer span that is equally native, or 0.
  Time begin{};
  Time end{};
  Time self{};
  /// It was not timed, and reaches from the first to the last op that had it in its stack.
  bool inferred = false;
  bool unfinished = false;
};

/// Says how much is known of the memory around a change.
struct HeapKnowledge {
  /// It rises where changes are missing. Blocks from before that may have been freed unseen.
  std::uint32_t stretch = 0;
  bool frees_unseen_block = false;  ///< The block was not allocated in this stretch.
  bool has_partial_total = false;   ///< The total leaves out such blocks.
};

struct Allocation {
  const Thread& thread;
  Time time{};
  OpId op = OpId::none;
  const Cause& cause;
  const Stack& owner;         ///< Its memory is charged to this, also when it is freed.
  wire::MemoryChange change;  ///< Its size and total are filled in on the CPU too.
  HeapKnowledge knowledge;
  bool is_between_ops = false;  ///< `op` is none, or an inferred step.

  /// Returns the most that this change shows to have been allocated.
  [[nodiscard]] std::uint64_t highest_total() const {
    const auto bytes = static_cast<std::uint64_t>(change.bytes);
    return change.allocated - (knowledge.frees_unseen_block ? bytes : 0);
  }
};

/// Describes a stretch in which a thread's ring was full.
struct Gap {
  const Thread& thread;
  Time begin{};
  Time end{};
  Time stalled{};
  wire::Drops dropped;
  std::uint64_t depth = 0;  ///< This many dropped ops were still open at its end.
};

}  // namespace optap::trace
