#include "preload/sources/python/shadow_stack.hpp"

#include <algorithm>
#include <utility>

#include "preload/sources/python/call_tracer.hpp"
#include "preload/sources/python/frames.hpp"

namespace optap::preload::python {
namespace {

/// Sets the keys of calls apart from those of whole stacks, which share their table.
constexpr std::uint64_t kCallKeys = 0x63616c6c73;

FrameView real_from(FrameView frame) {
  while (frame && !frame.is_real()) frame = frame.previous();
  return frame;
}

FrameView innermost() {
  const Object* const thread = api.this_thread();
  return real_from(thread != nullptr ? ThreadView(thread).top() : FrameView(nullptr));
}

FrameText describe(const CallableView::Builtin& builtin) {
  const std::string name = builtin.name;
  return {.numbers = {.kind = wire::FrameKind::builtin},
          .function = builtin.owner == nullptr
                          ? "<built-in function " + name + ">"
                          : "<built-in method " + name + " of " +
                                std::string(TypeView(builtin.owner).name()) + ">"};
}

}  // namespace

ShadowStack::ShadowStack(std::shared_ptr<ThreadRing> ring)
    : ring_(std::move(ring)), table_(StackReader::of(*ring_).table()) {
  std::erase_if(all_threads(), [](const auto& thread) { return thread.second.use_count() == 1; });
  if (Object* const thread = api.this_thread())
    all_threads()[api.thread_number(thread)] = shared_entries_;
}

ShadowStack::Threads& ShadowStack::all_threads() {
  static auto* const threads = new Threads;
  return *threads;
}

std::map<std::uint64_t, std::size_t> ShadowStack::open_builtins() {
  std::map<std::uint64_t, std::size_t> counts;
  for (const auto& [thread, entries] : all_threads()) {
    counts[thread] =
        static_cast<std::size_t>(std::ranges::count(*entries, true, &Entry::is_builtin));
  }
  return counts;
}

void ShadowStack::forget_all() {
  for (const auto& [thread, entries] : all_threads()) entries->clear();
}

void ShadowStack::enter() {
  const FrameView frame = innermost();
  if (frame) write(arrive_at(real_from(frame.previous())) && push_frame(frame));
}

void ShadowStack::leave() {
  const FrameView frame = innermost();
  if (!frame) return;
  const bool known = arrive_at(frame);
  while (!entries_.empty() && entries_.back().frame == frame.address()) entries_.pop_back();
  write(known);
}

void ShadowStack::enter_builtin(const Object* callable) {
  const CallableView::Builtin builtin = CallableView(callable).builtin();
  const FrameView frame = innermost();
  if (builtin.name == nullptr || !frame) return;
  wrap_if_profiler_starter(builtin);
  const bool known = arrive_at(frame);
  // Python does not report the return of every builtin whose call it reported.
  if (known && entries_.back().is_builtin) entries_.pop_back();
  const std::uint64_t key = hash_text(
      hash_text(0, builtin.name), builtin.owner != nullptr ? TypeView(builtin.owner).name() : "");
  write(known && push({frame.address(), frame.code().address(), 0, true}, key,
                      [&] { return describe(builtin); }));
}

void ShadowStack::leave_builtin(const Object* callable) {
  if (entries_.empty() || !entries_.back().is_builtin ||
      CallableView(callable).builtin().name == nullptr)
    return;
  const FrameView frame = innermost();
  const bool known = arrive_at(frame);
  if (!entries_.empty() && entries_.back().is_builtin) entries_.pop_back();
  write(known);
}

void ShadowStack::lose_track() {
  const FrameText unknown = cut_frame();
  ring_->writer.put(wire::RecordKind::python_call,
                    wire::PositionRecord{.stack = table_.define(0, {&unknown, 1}).value_or(0)});
}

bool ShadowStack::arrive_at(FrameView frame) {
  table_.check_epoch();
  table_.make_room();
  const bool follows = frame ? !entries_.empty() && entries_.back().frame == frame.address() &&
                                   entries_.back().code == frame.code().address()
                             : entries_.empty();
  return (follows && generation_ == table_.generation()) || start_again(frame);
}

bool ShadowStack::start_again(FrameView frame) {
  if (std::exchange(generation_, table_.generation()) != table_.generation()) entries_.clear();
  std::vector<FrameView> frames;
  for (; frame; frame = real_from(frame.previous())) frames.push_back(frame);
  // The entries that still hold are kept, since only they know of the builtins between frames.
  auto kept = entries_.begin();
  for (; kept != entries_.end() && !frames.empty(); ++kept) {
    if (kept->is_builtin) continue;
    if (kept->frame != frames.back().address() || kept->code != frames.back().code().address())
      break;
    frames.pop_back();
  }
  entries_.erase(kept, entries_.end());
  return std::all_of(frames.rbegin(), frames.rend(),
                     [this](FrameView one) { return push_frame(one); });
}

template <class Describe>
bool ShadowStack::push(Entry entry, std::uint64_t key, const Describe& describe) {
  entry.stack = entries_.empty() ? 0 : entries_.back().stack;
  if (entries_.size() < wire::kMaxStackDepth) {
    const bool is_last = entries_.size() + 1 == wire::kMaxStackDepth;
    key = hash_words(kCallKeys, entry.stack, is_last ? 0 : key);
    if (const StackId* const known = table_.find(key)) {
      entry.stack = *known;
    } else {
      const ErrnoGuard keep_errno;
      const FrameText text = is_last ? cut_frame() : describe();
      const std::optional<StackId> stack = table_.define(entry.stack, {&text, 1});
      if (!stack) return false;
      table_.remember(key, entry.stack = *stack);
    }
  }
  entries_.push_back(entry);
  return true;
}

bool ShadowStack::push_frame(FrameView frame) {
  const CodeView code = frame.code();
  return push({frame.address(), code.address()}, reinterpret_cast<std::uintptr_t>(code.address()),
              [code] { return describe_function(code); });
}

void ShadowStack::write(bool known) {
  if (!known) entries_.clear();
  RingWriter& ring = ring_->writer;
  if (!known ||
      !ring.put(wire::RecordKind::python_call,
                wire::PositionRecord{.stack = entries_.empty() ? 0 : entries_.back().stack})) {
    ring.drop(wire::Dropped::python_call);
  }
}

}  // namespace optap::preload::python
