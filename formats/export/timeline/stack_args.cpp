#include "formats/export/timeline/stack_args.hpp"

#include "formats/base/json_writer.hpp"

namespace optap::kineto {
namespace {

using trace::FrameKind;

void add_module(text::JsonObject& args, const trace::Module& module) {
  args.add("Module", module.label()).add("Module class", module.class_name);
  if (!module.model.empty()) args.add("Model", module.model);
}

std::string after_comma(const text::JsonObject& args) {
  const std::string members = args.members();
  return members.empty() ? members : ',' + members;
}

}  // namespace

void StackArgs::start_process(const trace::Process& process) {
  process_ = process;
  threads_with_calls_.clear();
}

const std::string& StackArgs::args_of(const trace::Cause& cause) {
  const trace::Stack& stack = cause.blamed();
  if (!stack) return none_;
  return args_.get(stack, [&] {
    text::JsonObject args;
    if (const trace::Frame* const own = process_.sources->own_line(stack))
      args.add("Source", own->place());
    if (stack->module_frame != nullptr)
      add_module(args, process_.sources->module_of(*stack->module_frame));
    return after_comma(args);
  });
}

StackArgs::SpanText StackArgs::text_of(const trace::Frame& frame) const {
  text::JsonObject args;
  std::string name = frame.name();
  if (frame.module != 0) {
    const trace::Module module = process_.sources->module_of(frame);
    name = "nn.Module: " + module.label();
    add_module(args.add("Python module id", module.number), module);
  } else if (frame.kind == FrameKind::native) {
    args.add("object", frame.object).add("build id", frame.detail);
  } else if (!frame.file.empty()) {
    name = fmt::format("{}({}): {}", frame.file,
                       frame.first_line != 0 ? frame.first_line : frame.line, name);
  }
  if (frame.kind == FrameKind::script) args.add("TorchScript", true);
  return {Label(frame.kind == FrameKind::native ? "native_function" : "python_function", name),
          after_comma(args)};
}

// Timed calls do not nest with user ranges, which begin in one call and end in another.
void StackArgs::write(const trace::FrameSpan& span) {
  const trace::Thread& thread = span.thread;
  const Track track{process_.pid, span.inferred ? thread.tid : lane_tid(thread.tid, kCallsLane)};
  if (!span.inferred && threads_with_calls_.insert(thread.tid).second)
    timeline_.name_thread(track, thread, " Python calls");

  const SpanText& text = spans_.get(span.frame, [&] { return text_of(*span.frame); });
  io::TextBuffer& out = own_args_;
  out << R"("Python id":)" << span.id << R"(,"Python parent id":)";
  if (span.parent != 0) {
    out << span.parent;
  } else {
    out << "null";
  }
  out << text.args << (span.inferred ? R"(,"inferred":true)" : "")
      << (span.unfinished ? R"(,"unfinished":true)" : "");
  timeline_.add({text.label, track, span.begin, span.end, out.take()});
}

void StackArgs::write(const trace::Allocation& allocation) {
  const wire::MemoryChange& change = allocation.change;
  io::TextBuffer& out = own_args_;
  out << R"("Total Reserved":)" << change.reserved << R"(,"Total Allocated":)" << change.allocated
      << R"(,"Bytes":)" << change.bytes << R"(,"Addr":)" << change.address << R"(,"Device Id":)"
      << int{change.device_index} << R"(,"Device Type":)" << int{change.device_type};
  if (allocation.op != trace::OpId::none) out << R"(,"External id":)" << allocation.op;
  out << args_of(allocation.cause);
  timeline_.add_instant(memory_, {process_.pid, allocation.thread.tid}, allocation.time,
                        out.take());
  timeline_.note_memory(process_.pid, allocation);
}

}  // namespace optap::kineto
