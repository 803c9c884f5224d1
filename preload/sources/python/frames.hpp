/// Reads the calling thread's Python stack, with or without the GIL.
#pragma once

#include <atomic>
#include <cstdint>
#include <string_view>
#include <vector>

#include "formats/wire/call_rule.hpp"
#include "preload/base/rundown_guard.hpp"
#include "preload/sources/python/abi/views.hpp"
#include "preload/stacks/frame_table.hpp"

namespace optap::preload::python {

/// Says whether the process has a Python whose frames we can read.
inline constinit std::atomic<bool> is_readable{false};

/// Says whether they are read for stacks now.
inline constinit std::atomic<bool> reads_stacks{false};

/// It is true on the thread that will finalise Python, which needs no `FrameGuard`.
[[gnu::tls_model("initial-exec")]] inline constinit thread_local bool is_main_thread = false;

/// Finalising Python frees the frames of the threads that are still running. It closes this first.
inline constinit RundownGuard finalisation;

/// While this is true, the calling thread's frames will not be freed under it.
class FrameGuard {
 public:
  explicit operator bool() const {
    return pass_ && is_readable.load(std::memory_order_acquire) && api.is_finalizing() == 0;
  }

 private:
  RundownGuard::Pass pass_{finalisation};
};

/// Returns the calling thread's state, or null.
inline const Object* this_thread() {
  return reads_stacks.load(std::memory_order_acquire) ? api.this_thread() : nullptr;
}

/// Has `address_epoch` rise whenever code that has been described is freed. It may be called again.
void start_watching_code();

/// Returns a hash of the addresses that settle what `describe_stack` gives, within one
/// `address_epoch`.
std::uint64_t key_of_stack(const std::byte* top);
/// Returns such a hash for each frame alone, outermost first, or nothing if the stack may be cut.
std::vector<std::uint64_t> keys_of_frames(const std::byte* top);

/// Returns the outermost frame first.
/// With `most`, it gives only so many of the innermost.
std::vector<FrameText> describe_stack(const std::byte* top, std::size_t most = SIZE_MAX);

/// Returns the function that a real frame runs, at its first line.
FrameText describe_function(CodeView code);

/// Returns the number of the innermost nn.Module that is being called, if it wraps TorchScript, or
/// else 0.
std::uint32_t script_owner(const std::byte* top);

/// Returns an instance of that class among the first locals of the few innermost frames, or null.
const Object* nearest_instance(std::string_view its_class);

/// Returns a hash of the lines that the thread's frames are at, or 0 if they cannot be read. Unlike
/// `key_of_stack`, it stays the same when Python specialises the code, and for any module.
std::uint64_t hash_of_lines();

/// Finds the outermost call of a module, or with a `marker` that of the class or the function which
/// it names. A module's `callee` is its address.
wire::CallFacts find_call(const wire::FunctionMarker* marker);

/// Tells whether any of the thread's frames runs a function whose name `matches`.
bool is_in_function(bool (*matches)(std::string_view name));

/// Tells whether the innermost frame runs code from a file whose path ends so.
bool is_running_file(std::string_view suffix);

/// Returns the innermost frame, or one without a file.
FrameText describe_caller();
/// Does the same for the innermost that is not of an installed module. No frame counts that is only
/// importing such a module.
FrameText describe_users_caller();

}  // namespace optap::preload::python
