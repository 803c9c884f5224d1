#pragma once

#include <array>
#include <cstdint>
#include <utility>
#include <vector>

#include "preload/sources/python/frames.hpp"
#include "preload/stacks/frame_table.hpp"
#include "preload/transport/thread_ring.hpp"

namespace optap::preload {

/// These are the `DataSource` hooks for Python and native stacks, and for Python calls.
bool start_stacks();
void prepare_stacks(const wire::TraceConfig& config);
void configure_stacks(const wire::TraceConfig* config);

inline constinit std::atomic<bool> reads_any_stacks{false};

/// Finds the frames that TorchScript is running, for a thread that may be inside it.
using ScriptReader = StackId (*)(FrameTable& table, StackId outer, std::uint32_t owner);

/// Turns the stack of one thread, with its Python, native and TorchScript frames, into a `StackId`.
/// The thread's ring owns it, all sources share it, and only that thread uses it.
class StackReader {
 public:
  explicit StackReader(RingWriter& ring) : table_(ring), ring_(ring) {}

  /// Returns the reader of that ring, and makes it on the first call. It lasts as long as the ring.
  static StackReader& of(ThreadRing& ring);

  /// Returns 0 if stacks are off. `holder` names an op that will keep all present frames as they
  /// are until `release`, so that the ops inside it need not read them again.
  [[gnu::always_inline]] StackId current(const void* holder = nullptr) {
    if (!reads_any_stacks.load(std::memory_order_relaxed)) return 0;
    if (python::is_main_thread) [[likely]] {
      return current_in(
          holder_ != nullptr && held_thread_ != nullptr ? held_thread_ : python::this_thread(),
          holder);
    }
    return current_on_other_thread(holder);
  }

  void release(const void* holder) {
    if (holder_ == holder) holder_ = nullptr;
  }

  /// Is called as a TorchScript function starts. Ops from the same Python stack then ask `reader`.
  StackId entering_script(ScriptReader reader);

  /// Shows which frames have outlasted a user range. It comes before the range's end.
  void write_stack_sample();

  FrameTable& table() { return table_; }

 private:
  struct DefinedStack {
    std::pair<std::uint32_t, std::uint32_t> version;  ///< It is an epoch and a generation.
    std::vector<std::uint64_t> keys;
    std::vector<StackId> stacks;  ///< Each ends with the frame that has the key at its index.
  };

  [[gnu::always_inline]] StackId current_in(const python::Object* thread, const void* holder) {
    const std::byte* const top =
        thread != nullptr ? python::ThreadView(thread).top().address() : nullptr;
    if (holder_ != nullptr && top == held_top_ && held_generation_ == table_.generation())
      return held_stack_;
    // A state with no frames may be gone before the op is.
    if (holder != nullptr) held_thread_ = top != nullptr ? thread : nullptr;
    return read(top, holder);
  }

  StackId current_on_other_thread(const void* holder);
  StackId read(const std::byte* top, const void* holder);
  StackId define(const std::byte* top, std::uint64_t key);
  std::optional<StackId> define_whole(const std::byte* top);
  /// Describes only the frames that the last such stack lacks. `keys` has one for each frame.
  std::optional<StackId> define_inner(const std::byte* top, std::vector<std::uint64_t> keys);
  StackId with_script(const std::byte* top, StackId stack);

  bool native_ = false;  ///< It says whether the last stack has native frames.
  StackId held_stack_ = 0;
  const void* holder_ = nullptr;
  const python::Object* held_thread_ = nullptr;
  const std::byte* held_top_ = nullptr;
  std::uint32_t held_generation_ = 0;
  std::uint64_t python_key_ = 0;  ///< This is the key of the last stack.
  ScriptReader script_reader_ = nullptr;
  FrameTable table_;
  std::array<std::uint64_t, 4> script_keys_{};  ///< These Python stacks last entered TorchScript.
  std::vector<void*> addresses_;
  DefinedStack last_;
  RingWriter& ring_;
};

}  // namespace optap::preload
