#include "tools/processor/backward_stacks.hpp"

#include <array>

#include "formats/trace/hash.hpp"

namespace optap::tools {
namespace {

using trace::Frame;
using trace::Stack;

constexpr std::size_t kMostJoinedFrames = 1 << 16;
/// A joined stack may become the base of another.
constexpr std::uint32_t kDeepestJoinedStack = 2 * wire::kMaxStackDepth;

bool is_of_checkpointing(const Frame& frame) {
  return frame.file.ends_with("torch/utils/checkpoint.py");
}

/// Returns the stack from the innermost frame that `matches` outwards, or null if none does.
template <class Predicate>
const Stack& from_innermost(const Stack& stack, const Predicate& matches) {
  const Stack* rest = &stack;
  while (*rest && !matches(**rest)) rest = &(*rest)->outer;
  return *rest;
}

}  // namespace

Stack BackwardStacks::forward_stack(const trace::Cause& node, const Stack& stack) {
  if (!node.forward || stack == node.stack) return node.forward;
  const std::uint32_t floor = trace::shared_depth(node.stack, stack);
  std::uint32_t outermost_module = 0;
  bool recomputes = false;
  for (const Frame* frame = stack.get(); frame != nullptr && frame->depth > floor;
       frame = frame->outer.get()) {
    if (frame->module != 0) outermost_module = frame->module;
    recomputes |= is_of_checkpointing(*frame);
  }
  if (outermost_module == 0 && !recomputes) return node.forward;

  // The node that first needs the results again is itself somewhere inside the checkpoint.
  const Stack* base = &node.forward;
  if (outermost_module != 0) {
    const Stack& call =
        from_innermost(*base, [&](const Frame& frame) { return frame.module == outermost_module; });
    if (call) base = &call->outer;
  }
  if (const Stack& call = from_innermost(*base, is_of_checkpointing); recomputes && call)
    base = &call;
  if (trace::depth_of(*base) + stack->depth - floor > kDeepestJoinedStack) return nullptr;
  if (joined_.size() >= kMostJoinedFrames) joined_.clear();
  return join(*base, stack, floor);
}

Stack BackwardStacks::join(const Stack& base, const Stack& stack, std::uint32_t floor) {
  if (trace::depth_of(stack) <= floor) return base;
  const std::uint64_t key =
      trace::mix(0, std::array<std::uint64_t, 3>{base ? base->hash : 0, stack->hash, floor});
  if (const auto found = joined_.find(key); found != joined_.end()) return found->second;
  const trace::FrameContent& content = *stack;
  Stack joined = std::make_shared<const Frame>(join(base, stack->outer, floor), content);
  return joined_[key] = std::move(joined);
}

}  // namespace optap::tools
