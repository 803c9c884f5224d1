#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "formats/base/pointer_cache.hpp"
#include "formats/trace/events.hpp"
#include "formats/trace/step_form.hpp"
#include "tools/analysis/base/source_location.hpp"

namespace optap::tools {

struct Cost {
  trace::Time forward{};  ///< It has all that is not in a backward pass.
  trace::Time backward{};
  trace::Time gpu{};
  /// These two are the parts of the above in steps of that kind.
  struct InKind {
    trace::Time host{};
    trace::Time gpu{};
  } prefill, decode;

  /// Returns null for a kind that is not counted apart.
  InKind* in(trace::StepKind kind) {
    if (kind == trace::StepKind::prefill) return &prefill;
    return kind == trace::StepKind::decode ? &decode : nullptr;
  }
  Cost& operator+=(const Cost& other);
  /// Rows are ranked by this, since the GPU's work and the host's overlap.
  [[nodiscard]] trace::Time weight() const { return std::max(forward + backward, gpu); }
};

struct ModuleCost {
  trace::Module module;
  Cost total;  ///< It includes the modules that this one calls.
  Cost own;
};

/// Adds up the modules of one class, or those whose paths differ only in their indices.
struct ModuleGroup {
  std::string name;  ///< It is the class, or a pattern such as "layers.*.mlp".
  std::string model;
  std::string class_name;
  std::uint64_t modules = 0;
  Cost total;  ///< It includes the modules that these call.
  Cost own;
};

struct LineCost {
  SourceLine line;
  Cost cost;
};

struct FunctionTime {
  SourceLine function;
  std::uint64_t calls = 0;
  trace::Time self{};
};

struct SourceReport {
  std::vector<ModuleCost> modules;
  std::vector<ModuleGroup> classes;
  std::vector<ModuleGroup> layers;
  std::vector<LineCost> lines;
  std::vector<LineCost> library_lines;
  std::vector<FunctionTime> functions;
};

/// Adds up the time of ops and of their GPU work by module and by the user's own line, and that of
/// timed Python calls by function, over all processes.
class SourceTotals {
 public:
  void on_process(const trace::Process& process) { sources_ = process.sources; }
  /// `kind` is that of the step which they are in.
  void on_op(const trace::Op& op, trace::StepKind kind);
  void on_gpu_activity(const trace::GpuActivity& activity, trace::StepKind kind);
  void on_frame_span(const trace::FrameSpan& span);
  void on_process_end() { flush_stacks(); }

  [[nodiscard]] SourceReport report(std::size_t top) const;

 private:
  struct Total {
    trace::Stack stack;
    Cost cost;
    std::uint64_t calls = 0;
    trace::Time in_calls{};
  };

  Total& total_of(const trace::Stack& stack);
  /// Moves the totals of stacks to their modules, lines and functions.
  void flush_stacks();
  void charge_modules(const Total& entry);

  const trace::SourceMap* sources_ = nullptr;
  tsl::robin_map<const trace::Frame*, Total, trace::AddressHash> by_stack_;
  Total* latest_ = nullptr;
  std::map<std::tuple<std::string, std::string, std::string>, ModuleCost> modules_;
  std::map<std::string, ModuleGroup> classes_;
  std::map<std::tuple<std::string, std::string, std::string>, ModuleGroup> layers_;
  std::map<SourceLine, Cost> lines_;
  std::map<SourceLine, Cost> library_lines_;
  std::map<SourceLine, FunctionTime> functions_;
};

}  // namespace optap::tools
