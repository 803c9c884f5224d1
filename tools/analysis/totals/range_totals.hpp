#pragma once

#include <tsl/robin_map.h>

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tools/analysis/base/duration_histogram.hpp"
#include "tools/analysis/base/source_location.hpp"
#include "tools/analysis/ops/op_classifier.hpp"
#include "tools/analysis/steps/step_times.hpp"

namespace optap::tools {

/// Adds up the operators in a range.
struct RangeWork {
  std::uint64_t ops = 0;
  double flops = 0;
  trace::Time time{};
  // These three are of the longest.
  trace::Time longest{};
  trace::CallPtr call;
  trace::Stack stack;

  void add(const RangeWork& more);
};

/// Describes one of the slowest instances of a range.
struct SlowRange {
  std::string name;
  std::string arguments;
  std::int32_t pid = 0;
  std::int32_t tid = 0;
  trace::Time begin{};
  trace::Time length{};
  std::optional<std::uint64_t> step;  ///< The first step that it reaches into has this number.
  /// Other coroutines ran on its thread meanwhile, or it has no thread. Its work is then unknown.
  bool shares_thread = false;
  RangeWork work;
  bool is_sampled = false;
  trace::CauseParts causes{};  ///< They are of its thread.
  /// It says what makes most of the time beyond the median, or is empty.
  std::string_view cause;
  std::optional<SourceLocation> line;  ///< It is that of the cause.
};

struct RangeRow {
  std::string name;
  std::uint64_t count = 0;
  trace::Time total{};
  Percentiles lengths;
  std::vector<SlowRange> slowest;
};

/// Adds up user ranges by name, over all threads and processes, and explains the slowest of each.
/// Its memory is bounded. The `Analyzer` owns it.
class RangeTotals {
 public:
  explicit RangeTotals(const StepTimes& times, const StepIndex& steps)
      : times_(times), steps_(steps) {}

  void on_process(const trace::Process& process);
  void on_op(const trace::Op& op, const OpClass& op_class, double flops) {
    if (op_class.is_range) return add_range(op, op_class);
    if (flops > 0 || (!op.ancestors.empty() && op.ancestors.back().call->may_be_range()))
      add_operator(op, flops);
  }
  void on_slice(const trace::TrackEvent& slice);
  void on_sample(const trace::ThreadSample& sample);
  void on_stall(const trace::Stall& stall);
  void on_process_end();

  /// Returns a row for every name, the one with the most time first.
  [[nodiscard]] std::vector<RangeRow> report() const;

 private:
  struct Instance : SlowRange {
    /// Each cause has had its longest stretch at this stack, and later its line.
    struct Stretch {
      trace::Time time{};
      trace::Stack stack;
      std::optional<SourceLocation> line;
    };
    std::array<Stretch, trace::kCauseParts.size()> longest;
    std::optional<SourceLocation> op_line;
  };
  using InstancePtr = std::shared_ptr<Instance>;

  struct Total {
    DurationHistogram lengths;
    DurationHistogram in_ops;
    double ops = 0;
    double flops = 0;
    std::vector<InstancePtr> slowest;
  };

  struct Group {
    Total all;
    std::map<std::string, Total, std::less<>> by_name;  ///< It is empty once the names are ids.
    std::string first_name;
    bool has_several_names = false;
    bool has_ids = false;
  };

  /// Says that a thread spent `time` of an interval on a cause.
  struct CauseSpan {
    std::int32_t tid = 0;  ///< It is 0 for all threads.
    trace::Time begin{};
    trace::Time end{};
    trace::CausePart cause{};
    trace::Time time{};
    trace::Stack stack;
  };

  void add_operator(const trace::Op& op, double flops);
  void add_range(const trace::Op& op, const OpClass& op_class);
  /// `describe` fills in the rest, if the instance is among the slowest.
  template <class Describe>
  void add(std::string_view name, const SlowRange& range, const Describe& describe);
  Group& group_of(std::string_view name);
  void add_evidence(CauseSpan evidence);
  static void apply(const CauseSpan& evidence, Instance& instance);
  void settle(Instance& instance) const;
  static SlowRange explained(const Instance& instance, const Total& total);

  const StepTimes& times_;
  const StepIndex& steps_;
  trace::Process process_;
  std::map<std::string, Group, std::less<>> groups_;  ///< The key is a `NamePattern`.
  tsl::robin_map<trace::OpId, RangeWork> open_;
  std::map<std::int32_t, trace::Time> interleaved_;  ///< A range last ended out of order then.
  std::deque<CauseSpan> recent_;
  std::vector<std::weak_ptr<Instance>> unsettled_;  ///< Their samples may still come.
};

}  // namespace optap::tools
