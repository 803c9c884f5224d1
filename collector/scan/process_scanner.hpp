#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "collector/scan/gpu_stats.hpp"
#include "collector/scan/range_depths.hpp"
#include "collector/scan/replay_stats.hpp"
#include "collector/scan/sampling_stats.hpp"
#include "collector/scan/step_finder.hpp"
#include "collector/scan/tick_converter.hpp"
#include "formats/capture/codec/op_batch.hpp"
#include "formats/trace/ranks.hpp"

namespace optap::collector {

struct ThreadStats {
  std::int32_t tid = 0;
  std::uint64_t torch_thread = 0;
  std::string name;
  bool active = false;  ///< It has records of its own, beyond CUPTI's.
};

/// Holds what a process has said of its own end.
struct ExitStats {
  std::optional<wire::ExitStatus> exit;
  std::optional<wire::UncaughtException> exception;
  std::int32_t exception_tid = 0;
  std::vector<wire::TracebackFrame> traceback;

  void add(std::int32_t tid, const wire::MetadataRecord& record);
};

/// Adds up the `wire::OpPaths` of a process.
struct DirectHookStats {
  std::uint64_t ops = 0;
  std::uint64_t direct = 0;
  std::string obstacle;
  std::set<std::string> disputed;

  void add(const wire::OpPaths& paths);
  /// Returns nothing until a window or the process has ended.
  [[nodiscard]] std::optional<double> share() const;
};

/// Holds what must be known of a whole process before its events can be made.
struct ProcessStats {
  capture::ProcessInfo process;
  std::uint32_t number = 0;  ///< The names of its files have this number.
  std::optional<wire::TorchLoaded> torch;
  std::string torch_release;  ///< It is empty if it is not known.
  std::string python;         ///< This is its release, or empty.
  std::optional<wire::RankJoined> rank;
  std::vector<trace::ProcessGroup> groups;
  bool is_outsider = false;  ///< It belongs to no rank of a distributed job.
  std::vector<ThreadStats> threads;
  std::uint64_t active_threads = 0;
  std::uint64_t ops = 0;
  std::uint64_t unfinished_ops = 0;
  bool has_async_ops = false;
  std::vector<capture::WindowBoundary> boundaries;
  /// These stretches end at a window's end before all their GPU records had come.
  std::vector<std::pair<capture::Ticks, capture::Ticks>> awaiting_gpu;
  std::uint64_t partial_arguments = 0;
  std::uint64_t dropped_ops = 0;
  std::uint64_t dropped_ends = 0;
  std::uint64_t gaps = 0;  ///< Only the gaps that lost ops count.
  std::chrono::nanoseconds stalled{};
  capture::Ticks latest;
  TickConverter clock;
  Steps steps;
  GpuStats gpu;
  ReplayStats replay;
  ExitStats ending;
  SamplingStats sampling;
  DirectHookStats direct_hooks;
  std::set<std::string> stack_diagnostics;
  std::uint64_t allocations = 0;
  std::uint64_t dropped_allocations = 0;
  std::uint64_t call_records = 0;
  std::uint64_t dropped_calls = 0;
  std::uint64_t track_events = 0;
  std::uint64_t dropped_track_events = 0;
  // These two are empty in a live scan.
  trace::SourceMap sources;
  RangeDepths ranges;

  [[nodiscard]] bool has_events() const {
    return ops > 0 || track_events > 0 || gpu.has_activity();
  }
};

/// Makes the first pass over the records of one process, and keeps its totals, clock and steps. A
/// `ProcessStore` runs one live in the collector, and `scan_run` runs one as a capture is opened.
/// It is not thread-safe.
class ProcessScanner final : public capture::RecordSink {
 public:
  /// A `live` one leaves out what only the `EventBuilder` needs.
  explicit ProcessScanner(std::string step_marker, bool live = false, bool is_jobs_marker = true)
      : live_(live),
        calls_({.marker = step_marker,
                .serves = is_jobs_marker ? wire::ModelCall::kCapture : 0,
                .reads_stacks = !live || !step_marker.empty()}),
        step_finder_(std::move(step_marker), is_jobs_marker) {}

  void on_begin(const capture::Begin& begin) override;
  void on_end(const capture::End& end) override;
  void on_ops(const capture::OpBatch& batch) override;
  void on_record(const capture::Record& record) override;

  /// Fills in all but `process` and `number`. An op that is still open counts as unfinished.
  [[nodiscard]] ProcessStats stats() const;
  /// It copies nothing, and lacks the steps and the count of active threads.
  [[nodiscard]] const ProcessStats& totals() const { return totals_; }

 private:
  void begin_op(const capture::Begin& begin, const capture::OpForm* form);
  void end_op(const capture::End& end);
  /// Counts the whole plain ops that `records` start with. Returns how many records those have.
  std::size_t skip_plain_ops(capture::ThreadIndex thread,
                             std::span<const capture::OpRecord> records);
  void scan(const capture::ThreadStart& start);
  void scan(const capture::ThreadExit& exit) { step_finder_.on_thread_exit(exit.thread); }
  void scan(const capture::Gap& gap);
  void scan(const capture::Metadata& metadata);
  void scan(const capture::Position& position);
  void scan(const capture::Allocation& allocation);
  void scan(const capture::Launch& launch);
  void scan(const capture::GpuActivity& activity) { totals_.gpu.add(activity); }
  void scan(const capture::TrackEvent& event);
  void scan(const capture::Sample& sample) {
    totals_.sampling.add(sample, live_);
    totals_.gpu.health.add(sample, live_);
  }
  void scan(const capture::Break& /*missing*/) {}
  void scan(const capture::WindowBoundary& boundary);
  void scan(const capture::ClockSample& sample) { totals_.clock.add(sample); }

  bool live_;
  ProcessStats totals_;
  CallSteps calls_;
  StepFinder step_finder_;
  /// The last two batches of GPU records came at these times, the earlier first.
  std::pair<capture::Ticks, capture::Ticks> gpu_batches_;
};

}  // namespace optap::collector
