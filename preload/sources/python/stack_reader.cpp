#include "preload/sources/python/stack_reader.hpp"

#include <algorithm>
#include <iterator>
#include <utility>

#include "preload/base/errno_guard.hpp"
#include "preload/session/data_source.hpp"
#include "preload/sources/python/pending_calls.hpp"
#include "preload/stacks/native_unwinder.hpp"

namespace optap::preload {
namespace {

constinit std::atomic<bool> reads_native_stacks{false};

/// Puts Python's frames in the place of each native frame of the interpreter that runs them.
/// Both lists are outermost first, and so in falling `stack_address`.
std::vector<FrameText> interleave(std::vector<FrameText> native, std::vector<FrameText> python) {
  std::vector<FrameText> frames;
  auto next = python.begin();
  for (FrameText& frame : native) {
    const auto end = frame.numbers.kind == wire::FrameKind::cut
                         ? next
                         : std::find_if(next, python.end(), [&](const FrameText& one) {
                             return one.stack_address < frame.stack_address;
                           });
    if (next == end) frames.push_back(std::move(frame));
    std::move(std::exchange(next, end), end, std::back_inserter(frames));
  }
  std::move(next, python.end(), std::back_inserter(frames));
  return frames;
}

}  // namespace

bool start_stacks() {
  python::start();
  return true;
}

void prepare_stacks(const wire::TraceConfig& config) {
  if (config.has("native_stacks")) native::start();
}

void configure_stacks(const wire::TraceConfig* config) {
  python::configure(config);
  reads_native_stacks = config != nullptr && config->has("native_stacks");
  reads_any_stacks = reads_native_stacks || (config != nullptr && config->has("python_stacks"));
}

StackReader& StackReader::of(ThreadRing& ring) {
  if (!ring.stack_state) ring.stack_state = std::make_shared<StackReader>(ring.writer);
  return *static_cast<StackReader*>(ring.stack_state.get());
}

StackId StackReader::current_on_other_thread(const void* holder) {
  const python::FrameGuard guard;
  return current_in(guard ? python::this_thread() : nullptr, holder);
}

[[gnu::hot]] StackId StackReader::read(const std::byte* top, const void* holder) {
  table_.check_epoch();
  if (script_reader_ != nullptr) [[unlikely]] {
    table_.make_room();
  }
  std::uint64_t key = python_key_ = python::key_of_stack(top);
  native_ = reads_native_stacks.load(std::memory_order_relaxed);
  if (native_) [[unlikely]] {
    native::find_addresses(addresses_);
    key = hash_text(
        key, {reinterpret_cast<const char*>(addresses_.data()), addresses_.size() * sizeof(void*)});
    holder = nullptr;
  }
  const StackId* const known = table_.find(key);
  StackId stack = known != nullptr ? *known : define(top, key);
  if (script_reader_ != nullptr) [[unlikely]] {
    stack = with_script(top, stack);
  }
  if (holder != nullptr) {
    holder_ = holder;
    held_top_ = top;
    held_stack_ = stack;
    held_generation_ = table_.generation();
  }
  return stack;
}

[[gnu::noinline, gnu::cold]] StackId StackReader::define(const std::byte* top, std::uint64_t key) {
  const ErrnoGuard keep_errno;
  table_.make_room();
  std::vector<std::uint64_t> keys;
  if (!native_) keys = python::keys_of_frames(top);
  const std::optional<StackId> stack =
      keys.empty() ? define_whole(top) : define_inner(top, std::move(keys));
  if (stack) table_.remember(key, *stack);
  return stack.value_or(0);
}

std::optional<StackId> StackReader::define_whole(const std::byte* top) {
  std::vector<FrameText> frames = python::describe_stack(top);
  if (native_) {
    auto outside = native::describe(addresses_, !frames.empty());
    if (!outside) return std::nullopt;
    frames = interleave(std::move(*outside), std::move(frames));
  }
  return table_.define(0, frames);
}

// A model's first pass has thousands of new stacks, each of which differs little from the last.
std::optional<StackId> StackReader::define_inner(const std::byte* top,
                                                 std::vector<std::uint64_t> keys) {
  const std::pair version(address_epoch.load(), table_.generation());
  if (std::exchange(last_.version, version) != version) last_.stacks.clear();
  last_.keys.resize(last_.stacks.size());
  const auto shared =
      static_cast<std::size_t>(std::ranges::mismatch(keys, last_.keys).in1 - keys.begin());
  last_.stacks.resize(shared);
  last_.keys = std::move(keys);
  std::optional<StackId> stack = shared > 0 ? last_.stacks.back() : 0;
  for (const FrameText& frame : python::describe_stack(top, last_.keys.size() - shared)) {
    stack = table_.define(*stack, {&frame, 1});
    if (!stack) break;
    last_.stacks.push_back(*stack);
  }
  return stack;
}

[[gnu::noinline, gnu::cold]] StackId StackReader::with_script(const std::byte* top, StackId stack) {
  if (std::ranges::find(script_keys_, python_key_) == script_keys_.end()) return stack;
  const ErrnoGuard keep_errno;
  return script_reader_(table_, stack, python::script_owner(top));
}

StackId StackReader::entering_script(ScriptReader reader) {
  holder_ = nullptr;
  script_reader_ = nullptr;
  const StackId stack = current();
  if (std::ranges::find(script_keys_, python_key_) == script_keys_.end()) {
    std::shift_right(script_keys_.begin(), script_keys_.end(), 1);
    script_keys_[0] = python_key_;
  }
  if (const wire::TraceConfig* const config = recording();
      config != nullptr && config->has("python_stacks"))
    script_reader_ = reader;
  return stack;
}

void StackReader::write_stack_sample() {
  if (reads_any_stacks)
    ring_.put(wire::RecordKind::range_end_stack, wire::PositionRecord{.stack = current()});
}

}  // namespace optap::preload
