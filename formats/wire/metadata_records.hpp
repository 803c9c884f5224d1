/// Metadata records are the rare things that a process says about itself, beside its ops.
///
/// A capture stores one as its position in `MetadataRecord` and then its `members` in order. A new
/// kind or member goes at the end, where an older reader skips it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <variant>

#include "formats/wire/call_rule.hpp"
#include "formats/wire/replay.hpp"
#include "formats/wire/step_rule.hpp"

namespace optap::wire {

/// A record that is `kLasting` holds for the rest of the process. Every segment repeats it.
struct TorchLoaded {
  static constexpr bool kLasting = true;
  std::string degraded;  ///< This part of torch had an unknown layout, if not empty.
  std::string library;   ///< This is the path of libtorch_cpu.

  static auto members(auto& self) { return std::tie(self.degraded, self.library); }
};

/// Gives torch's number for the thread that writes it.
struct TorchThread {
  static constexpr bool kLasting = false;
  std::uint64_t number = 0;

  static auto members(auto& self) { return std::tie(self.number); }
};

/// It replaces any before it.
struct GpuStatus {
  static constexpr bool kLasting = true;
  /// These say how much of the GPU's work was traced. Gaps in a partial trace need not be idle
  /// time.
  static constexpr std::uint64_t kNone = 0, kWhole = 1, kPartial = 2;

  std::string library;  ///< This is the path of the CUPTI in use, if one was found.
  std::uint64_t version = 0;
  std::uint64_t coverage = kNone;
  /// It says why nothing was traced, or else what the trace lacks, if anything.
  std::string error;

  static auto members(auto& self) {
    return std::tie(self.library, self.version, self.coverage, self.error);
  }
};

/// This goes before the reason in a message.
inline constexpr std::string_view kNoGpuTrace = "GPU activity is not traced: ";

struct GpuDevice {
  static constexpr bool kLasting = true;
  std::uint64_t id = 0;
  std::string name;
  std::uint64_t memory = 0;
  std::uint64_t major = 0;
  std::uint64_t minor = 0;
  std::uint64_t multiprocessors = 0;
  std::uint64_t warp_size = 0;
  std::uint64_t block_threads = 0;
  std::uint64_t block_registers = 0;
  std::uint64_t block_shared = 0;
  std::uint64_t block_shared_opt_in = 0;
  std::uint64_t block_shared_reserved = 0;
  std::uint64_t multiprocessor_threads = 0;
  std::uint64_t multiprocessor_registers = 0;
  std::uint64_t multiprocessor_shared = 0;

  static auto members(auto& self) {
    return std::tie(self.id, self.name, self.memory, self.major, self.minor, self.multiprocessors,
                    self.warp_size, self.block_threads, self.block_registers, self.block_shared,
                    self.block_shared_opt_in, self.block_shared_reserved,
                    self.multiprocessor_threads, self.multiprocessor_registers,
                    self.multiprocessor_shared);
  }
};

struct GpuContext {
  static constexpr bool kLasting = true;
  std::uint64_t id = 0;
  std::uint64_t device = 0;

  static auto members(auto& self) { return std::tie(self.id, self.device); }
};

/// The process has loaded the cubin with this `content_name`. An empty name stands for all that
/// it loaded before optap was attached.
struct GpuModule {
  static constexpr bool kLasting = true;
  std::string cubin;

  static auto members(auto& self) { return std::tie(self.cubin); }
};

/// Holds our clock and CUPTI's at one moment. It comes before each batch of activities.
struct GpuClock {
  static constexpr bool kLasting = false;
  std::uint64_t ticks = 0;
  std::uint64_t nanoseconds = 0;

  static auto members(auto& self) { return std::tie(self.ticks, self.nanoseconds); }
};

/// The counts run from the last such record.
struct GpuLoss {
  static constexpr bool kLasting = false;
  std::uint64_t dropped = 0;     ///< CUPTI had no buffer for these.
  std::uint64_t untimed = 0;     ///< These had no times, or an end before their start.
  std::uint64_t unreadable = 0;  ///< Reading a buffer failed so many times.
  std::uint64_t clock_steps = 0;

  static auto members(auto& self) {
    return std::tie(self.dropped, self.untimed, self.unreadable, self.clock_steps);
  }
};

/// A source of stacks or calls is off, or has missed some.
struct StackDiagnostic {
  static constexpr bool kLasting = true;
  std::string text;

  static auto members(auto& self) { return std::tie(self.text); }
};

/// These go before the reason in a message.
inline constexpr std::string_view kNoPythonStacks = "Python stacks and calls are off: ";
inline constexpr std::string_view kNoNativeStacks = "native stacks are off: ";

/// Says where an nn.Module stands in its model. A later record for the same module corrects it.
struct ModuleName {
  static constexpr bool kLasting = false;
  std::uint64_t module = 0;
  std::uint64_t owner = 0;  ///< If it is not 0, `path` starts from this module.
  std::string model;        ///< It names the outermost module, as "Class_N".
  std::string path;

  static auto members(auto& self) {
    return std::tie(self.module, self.owner, self.model, self.path);
  }
};

/// So many steps have ended, the last of them just now.
struct StepEnded {
  static constexpr bool kLasting = false;
  std::uint64_t steps = 0;
  std::uint64_t ticks = 0;

  static auto members(auto& self) { return std::tie(self.steps, self.ticks); }
};

struct PythonLoaded {
  static constexpr bool kLasting = true;
  std::string release;

  static auto members(auto& self) { return std::tie(self.release); }
};

/// The process has made the default process group. This replaces any such record before it.
struct RankJoined {
  static constexpr bool kLasting = true;
  std::uint64_t rank = 0;
  std::uint64_t world_size = 0;
  std::string backend;
  std::string port;  ///< This was MASTER_PORT at that time.

  static auto members(auto& self) {
    return std::tie(self.rank, self.world_size, self.backend, self.port);
  }
};

/// It replaces any of the same name.
struct GroupJoined {
  static constexpr bool kLasting = true;
  std::string name;
  std::string description;
  std::string backend_config;
  std::string ranks;  ///< An example is "0-3,8".

  static auto members(auto& self) {
    return std::tie(self.name, self.description, self.backend_config, self.ranks);
  }
};

/// The process has destroyed its process groups, or its Python is finishing.
struct RankLeft {
  static constexpr bool kLasting = false;

  static auto members(auto& /*self*/) { return std::tie(); }
};

/// This is the process group of the `c10d::` op that the thread has just begun.
struct GroupCall {
  static constexpr bool kLasting = false;
  std::string group;
  std::uint64_t size = 0;
  std::uint64_t is_gloo = 0;      ///< It is 1 if the next two were read, which only Gloo allows.
  std::uint64_t collectives = 0;  ///< The group has had so many before.
  std::uint64_t operations = 0;   ///< This count includes sends and receives.

  static auto members(auto& self) {
    return std::tie(self.group, self.size, self.is_gloo, self.collectives, self.operations);
  }
};

/// It comes once as tracing starts, and again as the process calls exit(). So a process that has
/// gone after the first alone was killed, or called _exit() or exec().
struct ExitStatus {
  static constexpr bool kLasting = true;
  std::uint64_t has_exited = 0;
  std::uint64_t status = 0;

  static auto members(auto& self) { return std::tie(self.has_exited, self.status); }
};

/// Python is about to print an exception that nothing has caught. Its frames follow.
struct UncaughtException {
  static constexpr bool kLasting = false;
  std::uint64_t ticks = 0;
  std::string type;

  static auto members(auto& self) { return std::tie(self.ticks, self.type); }
};

/// The frames of a traceback come innermost first.
struct TracebackFrame {
  static constexpr bool kLasting = false;
  /// It is 0 in the uncaught exception, 1 in the one that was being handled as it was raised, and
  /// so on.
  std::uint64_t depth = 0;
  std::uint64_t line = 0;
  std::string file;
  std::string function;

  static auto members(auto& self) {
    return std::tie(self.depth, self.line, self.file, self.function);
  }
};

inline constexpr std::size_t kMostTracebacks = 4;
inline constexpr std::size_t kMostTracebackFrames = 128;

/// Samples, or some part of them, are missing.
struct SamplingDiagnostic {
  static constexpr bool kLasting = true;
  std::string text;

  static auto members(auto& self) { return std::tie(self.text); }
};

/// This line has asked torch for more intra-op threads than any before it.
struct ThreadsRequested {
  static constexpr bool kLasting = true;
  std::uint64_t threads = 0;
  std::uint64_t line = 0;
  std::string file;  ///< It is empty if the caller is unknown.
  std::string function;

  static auto members(auto& self) {
    return std::tie(self.threads, self.line, self.file, self.function);
  }
};

/// Says by which path ops were recorded. The collector stores the counts as a window or the process
/// ends, and the job sends the texts in records of their own.
struct OpPaths {
  static constexpr bool kLasting = false;
  std::uint64_t ops = 0;
  std::uint64_t direct = 0;  ///< The rest came through torch's callback.
  std::string obstacle;      ///< It says why no op can go direct, if none can.
  std::string disputed;      ///< The two paths have differed on these operators, parted by spaces.

  static auto members(auto& self) {
    return std::tie(self.ops, self.direct, self.obstacle, self.disputed);
  }
};

/// This line has started a program through `subprocess` or `os.system`. Each comes once.
struct ProgramStarted {
  static constexpr bool kLasting = true;
  std::uint64_t line = 0;
  std::string file;
  std::string function;

  static auto members(auto& self) { return std::tie(self.line, self.file, self.function); }
};

/// The thread has another name at its first op than it had as it made its ring, as a worker has.
struct ThreadRenamed {
  static constexpr bool kLasting = false;
  std::string name;

  static auto members(auto& self) { return std::tie(self.name); }
};

/// Names a device in a way that holds outside the process, whichever devices it may see.
struct GpuUuid {
  static constexpr bool kLasting = true;
  std::uint64_t device = 0;
  std::string uuid;  ///< It has 32 hexadecimal digits, in the usual five groups.

  static auto members(auto& self) { return std::tie(self.device, self.uuid); }
};

/// So many steps have ended by the job's own marker, in a window or not. It goes into the history,
/// and never into a segment.
struct CountedStep : StepEnded {};

/// The collector reads it from torch's package.
struct TorchRelease {
  static constexpr bool kLasting = true;
  std::string release;

  static auto members(auto& self) { return std::tie(self.release); }
};

/// A CUDA graph has got a node, from the op that the thread is in or as a copy of another node.
struct GraphNode {
  static constexpr bool kLasting = false;
  std::uint64_t node = 0;
  std::uint64_t original = 0;  ///< It is 0 unless the node is a copy, as in an instantiated graph.

  static auto members(auto& self) { return std::tie(self.node, self.original); }
};

/// Format 2 does not say where a record ends, so the kinds that it has can get no further members.
using MetadataRecord =
    std::variant<TorchLoaded, TorchThread, GpuStatus, GpuDevice, GpuContext, GpuModule, GpuClock,
                 GpuLoss, StackDiagnostic, ModuleName, StepEnded, GeneratedSource, KernelNode,
                 IndexInput, RankJoined, GroupJoined, RankLeft, GroupCall, PythonLoaded, ExitStatus,
                 UncaughtException, TracebackFrame, StepMarker, SamplingDiagnostic,
                 ThreadsRequested, OpPaths, ProgramStarted, ThreadRenamed, GpuUuid, CountedStep,
                 TorchRelease, GraphNode, ModelCall>;

/// Calls `visit` with each member of a record: a std::uint64_t or a std::string.
template <class Variant, class Visit>
void for_each_member(Variant& record, const Visit& visit) {
  std::visit(
      [&](auto& one) {
        std::apply([&](auto&... member) { (visit(member), ...); }, one.members(one));
      },
      record);
}

inline bool is_lasting(const MetadataRecord& record) {
  return std::visit([](const auto& one) { return one.kLasting; }, record);
}

/// Returns whether it is about the op that its thread has just begun, and means nothing without
/// that.
inline bool describes_op(const MetadataRecord& record) {
  return std::holds_alternative<KernelNode>(record) || std::holds_alternative<IndexInput>(record) ||
         std::holds_alternative<GroupCall>(record) || std::holds_alternative<StepMarker>(record);
}

/// Returns a variant of the kind at `position`, for a reader to fill.
template <class Variant, std::size_t First = 0>
std::optional<Variant> blank(std::uint64_t position) {
  if constexpr (First == std::variant_size_v<Variant>) {
    return std::nullopt;
  } else {
    if (position != First) return blank<Variant, First + 1>(position);
    return Variant(std::in_place_index<First>);
  }
}

}  // namespace optap::wire
