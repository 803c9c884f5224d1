#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "formats/base/pointer_cache.hpp"
#include "formats/capture/codec/records.hpp"
#include "formats/wire/call_rule.hpp"

namespace optap::collector {

/// Runs the `wire::CallRule` on stored stacks. That serves where the job has given no verdicts: in
/// an import, in an older capture, and for a marker that the job did not know of.
class StackCalls {
 public:
  /// With no `marker`, it looks for the outermost modules.
  explicit StackCalls(const std::string& marker) : marker_(marker) {}

  /// Takes an op with no operator around it, which comes `pause` after the last op of a call.
  std::optional<wire::ModelCall> add(const capture::Begin& begin, trace::Time pause);
  void add(const wire::MetadataRecord& record);
  void end_thread(capture::ThreadIndex thread) { threads_.erase(thread); }

 private:
  struct Context;

  struct Thread {
    explicit Thread(bool has_marker) : rule(has_marker) {}

    wire::CallRule rule;
    trace::Stack latest_call;
  };

  /// Returns the outermost frame that calls a module, or that the marker names, or null.
  [[nodiscard]] const trace::Frame* callee_in(const trace::Stack& stack) const;
  [[nodiscard]] bool is_named(const trace::Frame& frame) const;

  wire::FunctionMarker marker_;
  trace::SourceMap sources_;
  trace::PointerCache<trace::Frame, const trace::Frame*> callees_{1 << 14};
  std::map<capture::ThreadIndex, Thread> threads_;
  std::uint64_t regions_ = 0;
};

}  // namespace optap::collector
