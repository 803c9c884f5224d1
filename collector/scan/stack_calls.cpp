#include "collector/scan/stack_calls.hpp"

#include "formats/trace/hash.hpp"
#include "formats/wire/step_rule.hpp"

namespace optap::collector {

struct StackCalls::Context {
  const capture::Begin& begin;
  trace::Time since_call;
  const trace::SourceMap& sources;
  const trace::Frame* earlier;
  const trace::Frame* callee;

  static std::uint64_t lines() { return 0; }  // The site has them.
  [[nodiscard]] std::string_view name() const { return begin.call->op->name; }
  [[nodiscard]] trace::Time pause() const { return since_call; }

  [[nodiscard]] bool prepares_steps() const {
    for (const trace::Frame* frame = begin.stack.get(); frame != nullptr;
         frame = frame->outer.get()) {
      if (wire::prepares_steps(frame->function)) return true;
    }
    return false;
  }

  [[nodiscard]] bool is_part_of(std::uint64_t /*part*/, std::uint64_t /*model*/) const {
    if (earlier == nullptr || callee == nullptr) return false;
    const trace::Module whole = sources.module_of(*callee);
    return !whole.model.empty() && whole.path.empty() &&
           sources.module_of(*earlier).model == whole.model;
  }
};

void StackCalls::add(const wire::MetadataRecord& record) {
  if (!std::holds_alternative<wire::ModuleName>(record)) return;
  sources_.add(record);
  if (!marker_.whole.empty()) callees_.clear();
}

// A stack does not say which class a method belongs to.
bool StackCalls::is_named(const trace::Frame& frame) const {
  if (frame.module != 0 &&
      (frame.detail == marker_.whole || sources_.module_of(frame).label() == marker_.whole))
    return true;
  return frame.kind == trace::FrameKind::python && frame.function == marker_.name &&
         (marker_.may_name_class || frame.file.ends_with(marker_.file));
}

const trace::Frame* StackCalls::callee_in(const trace::Stack& stack) const {
  const trace::Frame* callee = nullptr;
  for (const trace::Frame* frame = stack.get(); frame != nullptr; frame = frame->outer.get()) {
    if (marker_.whole.empty() ? frame->module != 0 : is_named(*frame)) callee = frame;
  }
  return callee;
}

std::optional<wire::ModelCall> StackCalls::add(const capture::Begin& begin, trace::Time pause) {
  const trace::Stack& stack = begin.stack;
  const trace::Operator& op = *begin.call->op;
  const bool has_marker = !marker_.whole.empty();
  const bool may_be_in_call = stack && (has_marker || stack->module_frame != nullptr);
  const trace::Frame* const callee =
      may_be_in_call ? callees_.get(stack, [&] { return callee_in(stack); }) : nullptr;
  wire::CallFacts facts{.is_compiled = op.name.starts_with(wire::kCompiledRegionPrefix)};
  if (callee != nullptr) {
    facts.callee = callee->module != 0 ? callee->module : callee->call_hash;
    facts.call = callee->outer ? callee->outer->hash : 0;
    facts.site = (stack->hash * 31) + (begin.call->scope == trace::Scope::user ? 0 : op.name_hash);
    facts.is_nested = stack->module_frame != callee;
  } else if (facts.is_compiled && !has_marker) {
    facts.callee = trace::mix(0, wire::region_of(op.name));
    facts.call = ++regions_;
    facts.is_exact = true;
  }
  if (facts.callee == 0 && threads_.empty()) return std::nullopt;

  Thread& thread = threads_.try_emplace(begin.thread, has_marker).first->second;
  const std::optional<wire::CallEdge> edge =
      thread.rule.add(facts, Context{begin, pause, sources_, thread.latest_call.get(), callee});
  if (!edge) return std::nullopt;
  if (callee != nullptr && thread.rule.is_in_call())
    thread.latest_call = trace::outermost(stack, callee->depth);
  return wire::ModelCall{.edge = static_cast<std::uint64_t>(*edge), .model = facts.callee};
}

}  // namespace optap::collector
