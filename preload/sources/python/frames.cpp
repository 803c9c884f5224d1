#include "preload/sources/python/frames.hpp"

#include <algorithm>
#include <array>

#include "preload/base/address_hash.hpp"
#include "preload/sources/python/modules.hpp"
#include "preload/sources/python/pending_calls.hpp"
#include "preload/sources/python/sampling.hpp"

namespace optap::preload::python {
namespace {

/// There may be a marker after every real frame.
constexpr std::uint32_t kMaxFramesWalked = (2 * wire::kKeptFrames) + 8;

/// Says, by a hash of its address, whether some code has been seen in a stack.
constinit std::array<std::atomic<bool>, 1 << 16> watched{};
constinit TypeView::Dealloc free_code = nullptr;

/// This is the function through which every nn.Module is called. Its first local is the module.
constinit std::atomic<const std::byte*> module_call{nullptr};

std::uint64_t word(const void* address) {
  return reinterpret_cast<std::uintptr_t>(address);
}

std::atomic<bool>& watch_flag(const void* code) {
  return watched[address_hash<16>(code)];
}

// The flag goes first: whoever then sets it again has either seen the new epoch or soon will.
void on_code_freed(Object* code) {
  // Python read our address with a plain load, which on aarch64 does not bring `free_code` with it.
  std::atomic_thread_fence(std::memory_order_acquire);
  if (watch_flag(code).load(std::memory_order_relaxed)) {
    watch_flag(code) = false;
    const std::byte* expected = code;
    module_call.compare_exchange_strong(expected, nullptr);
    ++address_epoch;
  }
  if (wire::SamplingBlock* const block = sampling_block) ++block->generation_of(word(code));
  free_code(code);
}

/// Returns null unless the frame is calling a module.
Object* module_of(FrameView frame) {
  return frame.code().address() == module_call.load(std::memory_order_relaxed) ? frame.local(0)
                                                                               : nullptr;
}

/// Returns the calling thread's innermost frame, whether or not stacks are recorded.
FrameView top_frame(const FrameGuard& guard) {
  const Object* const thread = guard ? api.this_thread() : nullptr;
  return thread != nullptr ? ThreadView(thread).top() : FrameView(nullptr);
}

FrameView top_real_frame(const FrameGuard& guard) {
  FrameView frame = top_frame(guard);
  while (frame && !frame.is_real()) frame = frame.previous();
  return frame;
}

/// Its locals are the module, the tuple of the arguments and the dict of the keywords.
bool is_module_call(CodeView code) {
  return code.ascii_name() == "_wrapped_call_impl" && code.local_count() >= 3 &&
         code.file_ends_with("nn/modules/module.py");
}

bool is_named(CodeView code, const wire::FunctionMarker& marker) {
  if (code.ascii_name() != marker.name) return false;
  const std::string_view qualified = code.ascii_qualified_name();
  return code.file_ends_with(marker.file) ||
         (qualified.empty() ? marker.may_name_class : qualified.ends_with(marker.whole));
}

/// Returns `wire::CallFacts::variables`.
std::uint64_t variables_of(FrameView frame) {
  if (locals_may_dangle || !frame.is_real()) return 0;
  const std::size_t first = frame.code().argument_count();
  const std::size_t end = std::min(frame.code().local_count(), first + 32);
  std::uint64_t bits = 0;
  for (std::size_t index = first; index < end; ++index) {
    Object* const local = frame.local(index);
    int overflow = 0;
    const bool is_zero = local != nullptr && ObjectView(local).type() == api.integer_type &&
                         api.integer_value(local, &overflow) == 0;
    bits = (bits << 2) | (local == nullptr ? 0 : is_zero ? 1 : 3);
  }
  return bits;
}

[[gnu::always_inline]] inline std::uint64_t key_with(std::uint64_t key, FrameView frame,
                                                     const std::byte* calls_module) {
  const std::byte* const code = frame.code().address();
  key = hash_words(key, word(code), frame.position());
  const Object* const module = code == calls_module && code != nullptr ? frame.local(0) : nullptr;
  if (module == nullptr) return key;
  const std::uint64_t generation = generation_of(module).load(std::memory_order_relaxed);
  return hash_words(key, word(module), word(ObjectView(module).type()) + (generation << 48));
}

FrameText describe(FrameView frame) {
  FrameText text = describe_function(frame.code());
  text.numbers.line = frame.line();
  if (module_call == nullptr && is_module_call(frame.code())) {
    module_call = frame.code().address();
    ++address_epoch;  // The keys so far left its modules out.
  }
  if (Object* const module = module_of(frame)) {
    text.numbers.module = identify_module(module);
    text.detail = TypeView(ObjectView(module).type()).name();
  }
  return text;
}

}  // namespace

// Before 3.12 there is no other way to learn of it, and this one needs no GIL.
void start_watching_code() {
  static constinit std::atomic_flag is_watching;
  if (is_watching.test_and_set()) return;
  const TypeView type(api.code_type);
  free_code = type.dealloc();
  type.set_dealloc(on_code_freed);
}

[[gnu::hot]] std::uint64_t key_of_stack(const std::byte* top) {
  const std::byte* const calls_module = module_call.load(std::memory_order_relaxed);
  std::uint64_t key = 1;
  FrameView frame(top);
  for (std::uint32_t left = kMaxFramesWalked; frame && left > 0; --left, frame = frame.previous())
    key = key_with(key, frame, calls_module);
  return key;
}

std::vector<std::uint64_t> keys_of_frames(const std::byte* top) {
  std::vector<std::uint64_t> keys;
  std::uint32_t walked = 0;
  for (FrameView frame(top); frame; frame = frame.previous()) {
    if (++walked > wire::kKeptFrames) return {};
    if (!frame.is_marker() && frame.is_real()) keys.push_back(key_with(1, frame, module_call));
  }
  std::ranges::reverse(keys);
  return keys;
}

FrameText describe_function(CodeView code) {
  watch_flag(code.address()) = true;
  return {.numbers = {.kind = wire::FrameKind::python,
                      .line = code.first_line(),
                      .first_line = code.first_line()},
          .function = code.name(),
          .file = code.file()};
}

std::vector<FrameText> describe_stack(const std::byte* top, std::size_t most) {
  if (top == nullptr) return {};
  add_exit_hook();
  std::vector<FrameText> frames;
  CFrameView call = ThreadView(api.this_thread()).cframe();
  std::size_t placed = 0;
  const auto place_at = [&](const void* stack_address) {
    for (; placed < frames.size(); ++placed) frames[placed].stack_address = word(stack_address);
  };
  // Past the cut it goes on only to find where on the machine's stack the last frames stand.
  bool is_cut = false;
  std::uint32_t walked = 0;
  for (FrameView frame(top); frame && frames.size() < most && (!is_cut || placed < frames.size());
       frame = frame.previous()) {
    ++walked;
    if (frame.is_marker()) {
      place_at(frame.address());
    } else if (!is_cut && frame.is_real()) {
      is_cut = frames.size() == wire::kKeptFrames || walked > kMaxFramesWalked;
      frames.push_back(is_cut ? cut_frame() : describe(frame));
    }
    if (frame.is_entry() && call.address() != nullptr) {
      place_at(call.address());
      call = call.previous();
    }
  }
  for (; placed < frames.size(); ++placed) frames[placed].stack_address = UINTPTR_MAX;
  std::ranges::reverse(frames);
  return frames;
}

std::uint32_t script_owner(const std::byte* top) {
  for (FrameView frame(top); frame; frame = frame.previous()) {
    Object* const module = frame.is_real() ? module_of(frame) : nullptr;
    if (module == nullptr) continue;
    const std::string_view its_class = TypeView(ObjectView(module).type()).name();
    return its_class.ends_with("ScriptModule") || its_class.ends_with("TracedModule")
               ? identify_module(module)
               : 0;
  }
  return 0;
}

const Object* nearest_instance(std::string_view its_class) {
  constexpr std::size_t kFew = 4;
  const FrameGuard guard;
  FrameView frame = locals_may_dangle ? FrameView(nullptr) : top_frame(guard);
  for (std::size_t left = kFew; frame && left > 0; frame = frame.previous()) {
    if (!frame.is_real()) continue;
    --left;
    for (std::size_t index = 0; index < std::min(frame.code().local_count(), kFew); ++index) {
      const Object* const local = frame.local(index);
      if (local != nullptr && TypeView(ObjectView(local).type()).name() == its_class) return local;
    }
  }
  return nullptr;
}

std::uint64_t hash_of_lines() {
  const FrameGuard guard;
  std::uint64_t hash = 0;
  FrameView frame = top_frame(guard);
  for (std::uint32_t left = kMaxFramesWalked; frame && left > 0; --left, frame = frame.previous()) {
    if (frame.is_real()) hash = hash_words(hash + 1, frame.code().first_line(), frame.line());
  }
  return hash;
}

[[gnu::hot]] wire::CallFacts find_call(const wire::FunctionMarker* marker) {
  const FrameGuard guard;
  const std::byte* const known_call = module_call.load(std::memory_order_relaxed);
  wire::CallFacts facts;
  std::uint64_t site = 0;
  bool has_module = false;
  FrameView frame = top_frame(guard);
  for (std::uint32_t left = kMaxFramesWalked; frame && left > 0; --left, frame = frame.previous()) {
    const CodeView code = frame.code();
    // Reading the code itself often misses the cache, and mostly its address is enough.
    const bool reads_code = known_call == nullptr || marker != nullptr;
    if (frame.is_marker() || (reads_code && code.type() != api.code_type)) continue;
    const bool calls_module =
        known_call != nullptr ? code.address() == known_call : is_module_call(code);
    const Object* const module = calls_module ? frame.local(0) : nullptr;
    site = (site * 31) + word(code.address()) + word(module);
    if (module != nullptr &&
        (marker == nullptr || TypeView(ObjectView(module).type()).name() == marker->whole)) {
      // Every call has a new dict of keywords.
      const Object* const keywords = frame.local(2);
      const std::uint64_t version = keywords != nullptr ? DictView(keywords).version() : 0;
      facts = {word(module), version, site, version != 0, has_module};
    } else if (marker != nullptr && is_named(code, *marker)) {
      facts = {.callee = word(code.address()),
               .site = site,
               .position = frame.position(),
               .variables = variables_of(frame)};
    } else if (facts.callee != 0 && !facts.is_exact) {
      facts.call = hash_words(facts.call, word(code.address()), frame.position());
    }
    has_module |= module != nullptr;
  }
  return facts;
}

bool is_in_function(bool (*matches)(std::string_view name)) {
  const FrameGuard guard;
  FrameView frame = top_frame(guard);
  for (std::uint32_t left = kMaxFramesWalked; frame && left > 0; --left, frame = frame.previous()) {
    if (frame.is_real() && matches(frame.code().ascii_name())) return true;
  }
  return false;
}

bool is_running_file(std::string_view suffix) {
  const FrameGuard guard;
  const FrameView frame = top_real_frame(guard);
  return frame && frame.code().file_ends_with(suffix);
}

FrameText describe_users_caller() {
  const FrameGuard guard;
  FrameView frame = top_frame(guard);
  for (std::uint32_t left = kMaxFramesWalked; frame && left > 0; --left, frame = frame.previous()) {
    if (!frame.is_real()) continue;
    std::string file = frame.code().file();
    if (file.starts_with("<frozen importlib")) break;
    if (file.find("/lib/python3") == std::string::npos &&
        file.find("/lib64/python3") == std::string::npos)
      return {{.line = frame.line()}, frame.code().name(), std::move(file)};
  }
  return {};
}

FrameText describe_caller() {
  const FrameGuard guard;
  const FrameView frame = top_real_frame(guard);
  if (!frame) return {};
  return {{.line = frame.line()}, frame.code().name(), frame.code().file()};
}

}  // namespace optap::preload::python
