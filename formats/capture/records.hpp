/// What a capture holds about one process: a single stream of records from all its threads,
/// in an order in which no effect comes before its cause.
#pragma once

#include <chrono>
#include <cstdint>
#include <span>
#include <string>

#include "formats/trace/gpu.hpp"
#include "formats/trace/values.hpp"
#include "formats/wire/clock.hpp"
#include "formats/wire/metadata_records.hpp"
#include "formats/wire/ring.hpp"

namespace optap::capture {

using wire::Ticks;

/// Two clocks read at one moment. Between two samples, ticks are taken to be evenly spaced.
struct ClockSample {
  Ticks ticks;
  std::chrono::nanoseconds monotonic{};
  bool operator==(const ClockSample&) const = default;
};

struct ProcessInfo {
  std::int32_t pid = 0;
  std::int32_t parent_pid = 0;
  std::string program;
  Ticks start;
  bool operator==(const ProcessInfo&) const = default;
};

/// Threads are counted from 0 in the order in which a sink is told of them.
using ThreadIndex = std::uint32_t;

struct ThreadInfo {
  std::int32_t tid = 0;
  std::uint64_t torch_thread = 0;  ///< 0 until a note has told it.
  std::string name;
  bool operator==(const ThreadInfo&) const = default;
};

/// Where a tensor's TensorImpl, its StorageImpl and that storage's data lay, or zeros.
struct TensorAddress {
  std::uint64_t impl = 0;
  std::uint64_t storage = 0;
  std::uint64_t data = 0;
  bool operator==(const TensorAddress&) const = default;
};

/// As many numbers and tensors as the signature beside them asks for.
struct RawOperands {
  std::span<const std::uint64_t> numbers;
  std::span<const TensorAddress> tensors;
};

inline constexpr RawOperands kNoOperands;

/// On each thread, every begin has more ticks than the begin or end before it.
struct Begin {
  ThreadIndex thread = 0;
  Ticks ticks;
  std::int64_t sequence = -1;
  const trace::CallPtr& call;
  const RawOperands& inputs = kNoOperands;
  /// A small number that tends to come with this call and no other. It only speeds look-ups.
  std::uint32_t hint = 0;
  const trace::Stack& stack = trace::kNoStack;
  bool straddles = false;  ///< Never stored: it began before its window, and `ticks` is that edge.
};

struct End {
  ThreadIndex thread = 0;   ///< The one that began the op.
  std::uint32_t above = 0;  ///< How many of that thread's open ops began after it.
  ThreadIndex ended_by = 0;
  Ticks ticks;
  const trace::SignaturePtr& result;
  const RawOperands& outputs = kNoOperands;
  std::uint32_t hint = 0;
  bool unfinished = false;  ///< Never stored: the reader's word for an end that it did not find.
  bool straddles = false;   ///< Likewise, for one that came after the window.
};

struct Gap {
  ThreadIndex thread = 0;
  Ticks begin;
  Ticks end;
  std::chrono::nanoseconds stalled{};
  wire::Drops dropped;
  std::uint64_t depth = 0;

  [[nodiscard]] bool loses_ops() const {
    return dropped[wire::Dropped::op] > 0 || dropped[wire::Dropped::end] > 0;
  }
  bool operator==(const Gap&) const = default;
};

/// Where a thread is between its ops.
struct Position {
  ThreadIndex thread = 0;
  Ticks ticks;
  const trace::Stack& stack;
  /// After a Python call or return. Otherwise the thread is about to end a user range.
  bool is_call = false;
};

struct Allocation {
  ThreadIndex thread = 0;
  Ticks ticks;
  const trace::Stack& stack;
  wire::MemoryChange change;
};

/// Its thread is entering a CUDA call that may start work on a GPU.
struct Launch {
  ThreadIndex thread = 0;
  std::uint32_t correlation = 0;
};

/// CUPTI delivers these late and in no order.
struct GpuActivity {
  const trace::GpuShapePtr& shape;
  wire::GpuInstance instance;
};

/// A window opens or closes in the middle of a process, or an evicted stretch ends or begins. No op
/// is open across it.
struct Edge {
  Ticks ticks;
  bool opens = false;
};

/// A sink may rely on every index and count in a record being in range.
class RecordSink {
 public:
  virtual ~RecordSink() = default;

  virtual void on_thread(const ThreadInfo& thread) = 0;
  /// A new thread takes the index of one that has exited and left no op open. Only the stream that
  /// a collector drains does this, so that its memory stays flat.
  virtual void on_thread_replaced(ThreadIndex /*index*/, const ThreadInfo& /*thread*/) {}
  virtual void on_begin(const Begin& begin) = 0;
  virtual void on_end(const End& end) = 0;
  virtual void on_gap(const Gap& gap) = 0;
  /// A lasting note may come again, and then from any thread.
  virtual void on_metadata(ThreadIndex /*thread*/, const wire::MetadataRecord& /*note*/) {}
  virtual void on_position(const Position& /*position*/) {}
  virtual void on_allocation(const Allocation& /*allocation*/) {}
  virtual void on_launch(const Launch& /*launch*/) {}
  virtual void on_gpu_activity(const GpuActivity& /*activity*/) {}
  /// The ops that it leaves open may still be ended by another thread.
  virtual void on_thread_exit(ThreadIndex /*thread*/) {}
  /// Records are missing here, because a file is.
  virtual void on_break() {}
  virtual void on_edge(const Edge& /*edge*/) {}
  virtual void on_clock(const ClockSample& /*sample*/) {}
};

}  // namespace optap::capture
