#pragma once

#include <set>

#include "formats/base/pointer_cache.hpp"
#include "formats/export/timeline/timeline_writer.hpp"

namespace optap::timeline {

/// Puts the function calls of one process after another on a timeline, and gives other events the
/// args that say where they came from, for `TimelineBuilder`.
template <TimelineWriter Writer>
class StackSpans {
 public:
  using Args = typename Writer::Args;

  explicit StackSpans(Writer& writer) : writer_(writer) {}

  void start_process(const trace::Process& process) {
    pid_ = process.pid;
    sources_ = process.sources;
    threads_with_calls_.clear();
  }

  void add_source_args(Args& out, const trace::Cause& cause) {
    const trace::Stack& stack = cause.blamed();
    if (!stack) return;
    out.add_encoded(source_args_.get(stack, [&] {
      return encode_args(writer_, [&](Args& args) {
        if (const trace::Frame* const own = sources_->own_line(stack))
          args.add("Source", own->place());
        if (stack->module_frame != nullptr)
          add_module_args(args, sources_->module_of(*stack->module_frame));
      });
    }));
  }

  // Timed calls do not nest with user ranges, which begin in one call and end in another.
  void add(const trace::FrameSpan& span) {
    const trace::Thread& thread = span.thread;
    const Track track{pid_, span.inferred ? thread.tid : lane_tid(thread.tid, kCallsLane)};
    if (!span.inferred && threads_with_calls_.insert(thread.tid).second)
      name_thread(writer_, track, thread, " Python calls");

    const SharedPart& shared = frames_.get(span.frame, [&] { return encode(*span.frame); });
    args_.add("Python id", span.id);
    span.parent != 0 ? args_.add_uint64("Python parent id", span.parent)
                     : args_.add_null("Python parent id");
    args_.add_encoded(shared.args);
    if (span.inferred) args_.add("inferred", true);
    if (span.unfinished) args_.add("unfinished", true);
    writer_.add_span({shared.label, track, span.begin, span.end, args_.take()});
  }

 private:
  static void add_module_args(Args& args, const trace::Module& module) {
    args.add("Module", module.label()).add("Module class", module.class_name);
    if (!module.model.empty()) args.add("Model", module.model);
  }

  SharedPart encode(const trace::Frame& frame) {
    Args args = writer_.make_args();
    std::string name = frame.name();
    const bool is_native = frame.kind == trace::FrameKind::native;
    if (frame.module != 0) {
      const trace::Module module = sources_->module_of(frame);
      name = "nn.Module: " + module.label();
      add_module_args(args.add("Python module id", module.number), module);
    } else if (is_native) {
      args.add("object", frame.object).add("build id", frame.detail);
    } else if (!frame.file.empty()) {
      name = fmt::format("{}({}): {}", frame.file,
                         frame.first_line != 0 ? frame.first_line : frame.line, name);
    }
    if (frame.kind == trace::FrameKind::script) args.add("TorchScript", true);
    return {writer_.encode_label(is_native ? "native_function" : "python_function", name),
            std::string(args.take())};
  }

  Writer& writer_;
  Args args_ = writer_.make_args();
  std::int32_t pid_ = 0;
  const trace::SourceMap* sources_ = nullptr;
  std::set<std::int32_t> threads_with_calls_;
  trace::PointerCache<trace::Frame, std::string> source_args_;
  trace::PointerCache<trace::Frame, SharedPart> frames_;
};

}  // namespace optap::timeline
