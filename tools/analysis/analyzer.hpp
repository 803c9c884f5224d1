#pragma once

#include <cstddef>
#include <functional>
#include <optional>

#include "formats/trace/event_sink.hpp"
#include "tools/analysis/findings/rules.hpp"
#include "tools/analysis/totals/kind_totals.hpp"
#include "tools/analysis/totals/memory_peaks.hpp"
#include "tools/analysis/totals/range_totals.hpp"
#include "tools/analysis/totals/source_totals.hpp"

namespace optap::tools {

/// Describes a row of the table of Python functions outside ops.
struct PythonFunction {
  enum class Where : std::uint8_t { step, thread, worker };

  SourceLine function;
  Where where = Where::step;
  std::string thread;
  trace::Time running{};
  trace::Time asleep{};
  std::vector<SampledFunction::InStep> steps;
};

/// Holds what it takes to compare a rank with others.
struct RankProfile {
  std::vector<Work> work;  ///< It matches `StepTimes::steps`.
  StepOutline outline;
  trace::SourceMap sources;
  std::optional<Finding> collections;  ///< It describes them even if they cost this rank little.
};

/// Holds what one pass over a rank's events has found.
struct Analysis {
  StepTimes steps;
  std::optional<std::uint64_t> typical_step;  ///< This is a step's number.
  /// The costliest comes first, but for one that explains why ranks wait for each other.
  std::vector<Finding> findings;
  Breakdown breakdown;
  KindTotals kinds;
  /// Where the steps are calls, this much time lies between them. It leaves out pauses of the
  /// trace.
  std::optional<trace::Time> between_steps;
  std::vector<RangeRow> ranges;
  const DevicePeaks* peaks = nullptr;  ///< They are those of the main process's GPU.
  OpRanking ops;
  std::vector<ShapeTotal> shapes;
  GpuReport gpu;
  SourceReport by_source;
  std::vector<MemoryPeak> memory;
  std::vector<PythonFunction> python_functions;
  RankProfile profile;
};

/// Takes each op with what the analysis has worked out about it.
using OnClassifiedOp = std::function<void(const trace::Op&, const OpClass&, const OpWork&)>;

/// Makes an `Analysis` of the events of one rank. It classifies each op once, and passes it to the
/// totals and, for the main process, to the `Evidence`. Whoever reads the rank owns it, and only
/// that thread uses it.
class Analyzer final : public trace::Ignoring<trace::Thread, trace::GpuRange, trace::Resource> {
 public:
  /// These must be known before the events come.
  struct Options {
    StepTimes steps;
    bool has_gpu_work = false;
    GpuCoverage gpu_coverage = GpuCoverage::whole;
    collector::TimeSpan span;  ///< The steps that are read lie in it.
    /// `RankProfile::outline` is of the step with this number, or else of a typical one.
    std::optional<std::uint64_t> outlined_step;
    OnClassifiedOp on_op;

    /// Throws if the run has none of those steps.
    static Options of(const collector::RunStats& stats, const std::optional<StepRange>& range = {});
  };

  /// Where only some steps are read, this must get all events. It passes on what the earlier steps
  /// left behind: memory that is still held, and GPU work that is still to run.
  class EarlierEvents final
      : public trace::Ignoring<trace::Process, trace::Thread, trace::Op, trace::Gap,
                               trace::FrameSpan, trace::TrackEvent, trace::GpuRange,
                               trace::Resource, trace::ProcessEnd, trace::RunEnd,
                               trace::ThreadSample, trace::Stall> {
   public:
    explicit EarlierEvents(Analyzer& analyzer) : analyzer_(analyzer) {}

    void on_allocation(const trace::Allocation& change) override;
    void on_gpu_activity(const trace::GpuActivity& activity) override;

   private:
    Analyzer& analyzer_;
  };

  explicit Analyzer(Options options);
  Analyzer(const Analyzer&) = delete;
  Analyzer& operator=(const Analyzer&) = delete;

  void on_process(const trace::Process& process) override;
  void on_op(const trace::Op& op) override;
  void on_gap(const trace::Gap& gap) override;
  void on_frame_span(const trace::FrameSpan& span) override { source_totals_.on_frame_span(span); }
  void on_allocation(const trace::Allocation& change) override;
  void on_track_event(const trace::TrackEvent& event) override;
  void on_sample(const trace::ThreadSample& sample) override;
  void on_stall(const trace::Stall& stall) override;
  void on_gpu_activity(const trace::GpuActivity& activity) override;
  void on_process_end() override;
  void on_run_end() override;

  /// Each table keeps its `top` rows.
  [[nodiscard]] Analysis report(std::size_t top) const;

 private:
  void add_evidence(const trace::Op& op, const OpClass& op_class, OpTotals::Counted counted);
  /// Returns the kind of the step that a thread of the present process is in at that time.
  [[nodiscard]] trace::StepKind kind_at(trace::Time time) const;
  void extend_span(trace::Time begin, trace::Time end);

  Options options_;
  StepIndex steps_;
  StepPattern pattern_;
  trace::Process process_;
  OpClassifier classifier_;
  OpTotals ops_;
  GpuTotals gpu_;
  SourceTotals source_totals_;
  MemoryPeaks memory_;
  RangeTotals ranges_;
  const DevicePeaks* peaks_ = nullptr;
  std::optional<trace::Time> between_steps_;

  std::optional<Evidence> evidence_;  ///< It exists once the main process has begun.
  // The main process's ops and GPU work lie between these.
  trace::Time first_ = trace::Time::max();
  trace::Time last_ = trace::Time::min();
  std::vector<Finding> findings_;
  Breakdown breakdown_;
  std::vector<PythonFunction> python_functions_;
  RankProfile profile_;
};

}  // namespace optap::tools
