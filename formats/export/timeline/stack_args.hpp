#pragma once

#include <cstdint>
#include <set>
#include <string>

#include "formats/base/pointer_cache.hpp"
#include "formats/base/text_output.hpp"
#include "formats/export/timeline/timeline_sink.hpp"

namespace optap::kineto {

/// Writes what says where events came from, and allocations, of one process after another.
class StackArgs {
 public:
  explicit StackArgs(TimelineSink& timeline) : timeline_(timeline) {}

  void start_process(const trace::Process& process);

  /// Members of `args`, each after a comma. Valid until the next call.
  const std::string& args_of(const trace::Cause& cause);

  void write(const trace::FrameSpan& span);
  void write(const trace::Allocation& allocation);

 private:
  struct SpanText {
    Label label;
    std::string args;
  };

  [[nodiscard]] SpanText text_of(const trace::Frame& frame) const;

  TimelineSink& timeline_;
  io::TextBuffer own_args_;
  trace::Process process_;
  std::set<std::int32_t> threads_with_calls_;
  trace::PointerCache<trace::Frame, std::string> args_;
  trace::PointerCache<trace::Frame, SpanText> spans_;
  std::string none_;
  Label memory_{"cpu_instant_event", "[memory]"};
};

}  // namespace optap::kineto
